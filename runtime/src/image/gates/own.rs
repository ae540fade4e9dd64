//! This module, as the loader has it.

use alloc::vec::Vec;

use super::code;
use super::loader::{self, Headers, Object};
use super::patch::AddressSpace;
use crate::image::arch::page_bytes;
use crate::image::attach;
use crate::image::process::Process;
use crate::image::procfs::{Auxiliary, Maps};

pub struct Module {
    pub object: &'static Object,
    /// It came with the program, and so stays to the end.
    pub is_permanent: bool,
}

pub fn find(program_dynamic: usize, space: &AddressSpace) -> Option<Module> {
    let (file, bias) = (space.file_around(code::handlers().run), attach::tables().bias());
    // Neither sign is enough alone: files may share a name, or be loaded twice, and a prelinked library has the bias
    // of a program that is not position-independent.
    let is_own = |object: &Object| object.bias == bias && file.contains(&(object.dynamic as usize));
    let object = loader::objects(program_dynamic).find(|object| is_own(object))?;
    Some(Module { object, is_permanent: loader::permanent_objects(program_dynamic).any(is_own) })
}

pub fn is_permanent(process: &Process) -> bool {
    find(process.launch.program_dynamic, &AddressSpace::new(&Maps::own())).is_some_and(|module| module.is_permanent)
}

/// For a module that will not record, and so installs no gates.
pub fn update_dynamic_section_alone() {
    let (headers, maps) = (Headers::new(&Auxiliary::read()), Maps::own());
    let space = AddressSpace::new(&maps);
    if let Some(module) = find(headers.program_dynamic(), &space) {
        module.update_dynamic_section(&space);
    }
}

impl Module {
    /// If the loader's dynamic section is a longer copy, has the one that the code knows as `_DYNAMIC` say the same.
    pub fn update_dynamic_section(&self, space: &AddressSpace) {
        let original = attach::tables().original_dynamic();
        let words: Vec<_> = original.into_iter().flat_map(|original| self.object.updates_of(original)).collect();
        // SAFETY: They are the values that the loader would have written there.
        let _ = unsafe { space.write(&words, page_bytes()) };
    }
}
