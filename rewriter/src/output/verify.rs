//! Reads a written output with a parser that had no part in writing it, before it replaces anything.

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::{Elf, ProgramHeader};

use super::OutputError;

/// Checks that `output` is loadable and still offers the loader all that `input` did.
pub fn verify(input: &[u8], output: &[u8]) -> Result<(), OutputError> {
    let unreadable = |error: goblin::error::Error| OutputError::Unsound(error.to_string());
    check_segments(&loads(input).map_err(unreadable)?, &loads(output).map_err(unreadable)?, output.len() as u64)?;
    // goblin refuses some files that run well, such as those with names that are not UTF-8.
    let Ok(old) = Elf::parse(input) else { return Ok(()) };
    let new = Elf::parse(output).map_err(unreadable)?;

    let is_code = |elf: &Elf, address: u64| {
        let mut code =
            elf.program_headers.iter().filter(|segment| segment.p_type == PT_LOAD && segment.is_executable());
        code.any(|segment| segment.vm_range().contains(&(address as usize)))
    };
    require(new.entry == old.entry || is_code(&new, new.entry), "the entry point is not in code")?;
    require(new.interpreter == old.interpreter, "the interpreter changed")?;
    require(new.libraries.len() >= old.libraries.len(), "a library is missing")?;
    require(new.dynsyms.iter().eq(old.dynsyms.iter()), "the dynamic symbols changed")?;
    require(new.dynrelas.iter().eq(old.dynrelas.iter()), "the relocations changed")?;
    require(new.pltrelocs.iter().eq(old.pltrelocs.iter()), "the relocations of imports changed")
}

fn loads(bytes: &[u8]) -> goblin::error::Result<Vec<ProgramHeader>> {
    let header = Elf::parse_header(bytes)?;
    let context = Ctx::new(Container::Big, Endian::Little);
    let mut segments = ProgramHeader::parse(bytes, header.e_phoff as usize, header.e_phnum.into(), context)?;
    segments.retain(|segment| segment.p_type == PT_LOAD);
    Ok(segments)
}

fn check_segments(old: &[ProgramHeader], new: &[ProgramHeader], file_size: u64) -> Result<(), OutputError> {
    let lowest = old.first().map_or(0, |first| first.vm_range().start);
    let below = new.iter().take_while(|segment| segment.vm_range().end <= lowest && segment.p_memsz > 0).count();
    let kept = below..below + old.len();
    require(new.len() >= kept.end, "a segment is missing")?;
    for (old, new) in old.iter().zip(&new[below..]) {
        let is_kept = new.p_flags == old.p_flags && new.vm_range().end == old.vm_range().end;
        require(is_kept, "a segment of the original changed")?;
    }
    for (index, segment) in new.iter().enumerate().filter(|(index, _)| !kept.contains(index)) {
        let is_in_order = new[..index].iter().all(|earlier| earlier.vm_range().end <= segment.vm_range().start);
        require(is_in_order, "segments overlap")?;
        require(segment.file_range().end as u64 <= file_size, "a segment ends after the file")?;
        require(segment.p_vaddr.abs_diff(segment.p_offset).is_multiple_of(segment.p_align), "a segment is misaligned")?;
        require(!(segment.is_write() && segment.is_executable()), "a segment is writable and executable")?;
    }
    Ok(())
}

fn require(holds: bool, problem: &str) -> Result<(), OutputError> {
    if holds { Ok(()) } else { Err(OutputError::Unsound(problem.to_owned())) }
}
