//! Keeps the meters and the copies of functions out of the answers that a program gets about itself.

use super::{MOST_METERS, Meter, Use, entry, meter};
use crate::image::attach::in_original;
use crate::image::{gates, sys};

/// `dladdr`. Programs find their C library by asking it about one of its functions.
#[cold]
pub fn describe(mut arguments: [usize; 5], dladdr: &Meter) -> usize {
    const RTLD_DL_SYMENT: i32 = 1;
    let address = arguments[0];
    let mut meters = (0..MOST_METERS).filter_map(|index| Some((entry(index), meter(index)?)));
    let found = meters.find(|&(entry, meter)| address == entry || address.wrapping_sub(meter.function) < meter.size);
    arguments[0] = found.map_or_else(|| in_original(address), |(_, meter)| meter.function);
    let result = dladdr.forward(arguments);
    let Some((entry, &Meter { library, function, .. })) = found else { return result };
    let start = if address == entry { entry } else { function };
    // Of several names for one address, it gives the first.
    if let Some(first) = library.all().find(|symbol| result as i32 != 0 && library.address(symbol) == entry) {
        // SAFETY: The call has filled in a `Dl_info`, whose last two words are the symbol's name and address.
        unsafe { *(arguments[1] as *mut [usize; 2]).add(1) = [library.name(first).as_ptr() as usize, start] };
        if matches!(dladdr.how, Use::Describe { has_extra: true }) && arguments[3] as i32 == RTLD_DL_SYMENT {
            // SAFETY: With that flag, the third argument is where the symbol's address goes.
            unsafe { *(arguments[2] as *mut usize) = core::ptr::from_ref(first) as usize };
        }
    }
    result
}

/// `backtrace`, less the runtime's frames, among which are always this meter's own. The addresses stay those of the
/// copies, since programs compare them with a return address or with a signal's context.
#[cold]
#[inline(never)]
pub fn backtrace([to, wanted, ..]: [usize; 5], backtrace: &Meter) -> usize {
    const USUAL_FRAMES: usize = 96;
    const MOST_OWN_FRAMES: usize = 32;
    let Ok(wanted @ 1..) = usize::try_from(wanted as i32) else { return 0 };
    let (mut on_stack, room) = ([0usize; USUAL_FRAMES], wanted + MOST_OWN_FRAMES);
    let (mut from, mut mapped) = (on_stack.as_mut_ptr() as usize, None);
    let mut count = backtrace.forward([from, room.min(USUAL_FRAMES), 0, 0, 0]) as u32 as usize;
    if count == USUAL_FRAMES && room > USUAL_FRAMES {
        mapped = sys::allocate(room * size_of::<usize>()).ok();
        let place = mapped.map_or([to, wanted], |start| [start, room.min(i32::MAX as usize)]);
        (from, count) = (place[0], backtrace.forward([place[0], place[1], 0, 0, 0]) as u32 as usize);
    }
    // SAFETY: The call has stored that many addresses, the program has room for `wanted`, and the mapping is done with.
    unsafe {
        let all = (0..count).map(|index| *(from as *const usize).add(index));
        let programs = all.filter(|address| !gates::code::runtime().contains(address)).take(wanted);
        let kept = programs.enumerate().map(|(index, address)| *(to as *mut usize).add(index) = address).count();
        mapped.into_iter().for_each(|start| sys::unmap(start, room * size_of::<usize>()));
        kept
    }
}

/// `backtrace_symbols` and `backtrace_symbols_fd`. The program's array may be read-only, and a crash handler's stack
/// is small.
#[cold]
#[inline(never)]
pub fn name_frames(mut arguments: [usize; 5], meter: &Meter) -> usize {
    let (from, count) = (arguments[0] as *const usize, usize::try_from(arguments[1] as i32).unwrap_or(0));
    let bytes = count * size_of::<usize>();
    let Ok(originals) = sys::allocate(bytes) else { return meter.forward(arguments) };
    arguments[0] = originals;
    // SAFETY: The program passes that many addresses, there is room for them, and the result does not point there.
    unsafe {
        (0..count).for_each(|index| *(originals as *mut usize).add(index) = in_original(*from.add(index)));
        let result = meter.forward(arguments);
        sys::unmap(originals, bytes);
        result
    }
}
