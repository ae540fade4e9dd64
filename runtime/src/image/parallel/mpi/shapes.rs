//! Finds out which bytes a datatype with holes covers, by having the library unpack a message of ones into zeros.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::super::buffers::{Run, Shape};
use super::super::map::{Map, Scratch};
use super::library::{Handle, Library};
use crate::image::sys;

/// That takes about a millisecond for each mebibyte of span, and a program may make new types without end.
const MOST_BYTES_IN_ALL: usize = 64 << 20;
const MOST_RUNS: usize = 1 << 14;

/// So many elements of a type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Elements {
    pub datatype: Handle,
    pub count: usize,
    pub bytes: usize,
    /// From the address that the program gives.
    pub first_byte: isize,
    pub span: usize,
}

#[derive(Default)]
pub struct Shapes {
    /// By type and call site.
    known: Map<(Elements, Shape)>,
    bytes_searched: AtomicUsize,
}

impl Shapes {
    /// The library must just have accepted the type.
    pub fn of(&self, elements: Elements, site: u32, library: &Library) -> Shape {
        if elements.span == elements.bytes {
            return Shape::Solid;
        }
        let key = (elements.datatype, site);
        if let Some((_, shape)) = self.known.with(|known| known.get(key).copied()).filter(|it| it.0 == elements) {
            return shape;
        }
        let afford = |searched: usize| searched.checked_add(elements.span).filter(|&sum| sum <= MOST_BYTES_IN_ALL);
        let is_affordable = self.bytes_searched.fetch_update(Relaxed, Relaxed, afford).is_ok();
        let shape = is_affordable.then(|| find_runs(elements, library)).flatten().map_or(Shape::Unknown, Shape::Runs);
        self.known.with(|known| known.insert(key, (elements, shape)));
        shape
    }
}

fn find_runs(elements: Elements, library: &Library) -> Option<&'static [Run]> {
    let (Elements { datatype, count, bytes, first_byte, span }, mut scratch) = (elements, Scratch::default());
    library.has_world().then_some(())?;
    // SAFETY: The room is fresh, so it holds zeros. The library writes within the span, which it has given itself.
    let image = unsafe {
        let room = core::slice::from_raw_parts_mut(scratch.room(bytes + span)? as *mut u8, bytes + span);
        let (message, image) = room.split_at_mut(bytes);
        message.fill(u8::MAX);
        library.unpack(message, (image.as_mut_ptr() as usize).wrapping_add_signed(-first_byte), count, datatype);
        image
    };
    let runs = || {
        let own = image.chunk_by(|one, other| one == other).filter(|stretch| stretch[0] != 0);
        own.map(<[u8]>::as_ptr_range).map(|it| [it.start, it.end].map(|at| (at.addr() - image.as_ptr().addr()) as u32))
    };
    let count = Some(runs().count()).filter(|count| (1..=MOST_RUNS).contains(count))?;
    // SAFETY: The memory is fresh and never freed, and zeros are valid.
    let kept = unsafe { core::slice::from_raw_parts_mut(sys::allocate(count * size_of::<Run>()).ok()? as _, count) };
    kept.iter_mut().zip(runs()).for_each(|(kept, run)| *kept = run);
    Some(kept)
}
