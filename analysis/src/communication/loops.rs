//! Whether a thread's sends come in an order that nothing which it receives can have decided.

use rustc_hash::FxHashMap;

use super::history::{Kind, Lane, Transfer};

/// The context of a call that sends, and the peer.
type Sender = (u32, Option<u32>);

#[derive(Default)]
pub struct Loops(FxHashMap<Sender, Sends>);

struct Sends {
    count: usize,
    /// If they go through memory in loops that always have the same length, the step.
    fixed_stride: Option<u64>,
}

fn sender(lane: &Lane, send: &Transfer) -> Sender {
    (lane.start_of(send).context, send.peer)
}

/// The last loop of a trace that `is_cut` may be unfinished.
fn fixed_stride(addresses: &[u64], is_cut: bool) -> Option<u64> {
    let stride = addresses.get(1)?.wrapping_sub(addresses[0]);
    let mut lengths: Vec<usize> =
        addresses.chunk_by(|one, next| next.wrapping_sub(*one) == stride).map(<[u64]>::len).collect();
    lengths.truncate(lengths.len() - usize::from(is_cut));
    (lengths.len() > 1 && lengths.iter().all(|&length| length == lengths[0])).then_some(stride)
}

impl Loops {
    pub fn of(lane: &Lane, is_cut: bool) -> Self {
        let mut addresses: FxHashMap<Sender, Vec<u64>> = FxHashMap::default();
        for send in lane.transfers.iter().filter(|transfer| transfer.kind == Kind::Send) {
            addresses.entry(sender(lane, send)).or_default().extend(lane.buffer(send, false).map(|it| it.address));
        }
        let sends = |all: &[u64]| Sends { count: all.len(), fixed_stride: fixed_stride(all, is_cut) };
        Self(addresses.into_iter().map(|(sender, all)| (sender, sends(&all))).collect())
    }

    /// Whether the later send is the next of a loop of fixed length, or another call's that is made as often.
    pub fn always_follows(&self, lane: &Lane, pair: [&Transfer; 2]) -> bool {
        let senders = pair.map(|send| sender(lane, send));
        let [Some(first), Some(second)] = senders.map(|sender| self.0.get(&sender)) else { return false };
        let [Some(earlier), Some(later)] = pair.map(|send| lane.buffer(send, false)) else { return false };
        if senders[0] == senders[1] {
            first.fixed_stride == Some(later.address.wrapping_sub(earlier.address))
        } else {
            first.count > 1 && first.count.abs_diff(second.count) <= 1
        }
    }
}
