//! Decodes the records of call sites, buffers and watchpoints.

use instr_runtime::layout::trace::{Record, buffer, call, one_sided, scouted};

use super::Recording;
use super::records::Numbers;
use crate::{Buffer, Call, EventKind, OneSided, Sight, Site, Unwatched, WATCH_SLOTS, Watched};

impl Recording {
    pub(super) fn dependence(&self, record: Record, numbers: Numbers) -> Option<EventKind> {
        let [first, second, third, fourth, fifth, sixth, ..] = numbers;
        let slot = || usize::try_from(first).ok().filter(|&slot| slot < WATCH_SLOTS);
        Some(match record {
            Record::Call => EventKind::Call(Call {
                site: self.site(first, second),
                context: (third >> call::BITS) as u32,
                is_watched: third & call::WATCHED != 0,
                gives_status: third & call::STATUS != 0,
                has_wildcard: third & call::WILDCARD != 0,
                before_ns: self.clock.duration_ns(fourth),
                library_ns: self.clock.duration_ns(fifth),
                after_ns: self.clock.duration_ns(sixth),
            }),
            Record::OneSided => EventKind::OneSided(OneSided {
                is_get: first & one_sided::GET != 0,
                blocks: first & one_sided::BLOCKS != 0,
                peer: second as u32,
                bytes: third,
                remote_address: fourth,
            }),
            Record::Buffer => EventKind::Buffer(Buffer {
                is_incoming: first & buffer::INCOMING != 0,
                has_holes: first & buffer::HOLES != 0,
                is_on_stack: first & buffer::STACK != 0,
                address: second,
                span: third,
                digest: (fourth != 0).then_some(fourth as u32),
            }),
            Record::Watch => {
                let watched = *Watched::ALL.get(third as usize)?;
                EventKind::Watch { slot: slot()?, request: second, watched, address: fourth }
            }
            Record::Access => {
                let ago_ns = self.clock.duration_ns(second);
                EventKind::Access { slot: slot()?, ago_ns, site: self.site(third, fourth) }
            }
            Record::Unwatch => EventKind::Unwatch { slot: slot()?, why: *Unwatched::ALL.get(second as usize)? },
            Record::Caller => EventKind::Caller(self.site(first, second)),
            Record::Scouted => EventKind::Scouted {
                slot: slot()?,
                is_touched: second & scouted::TOUCHED != 0,
                sight: match second {
                    _ if second & scouted::GAPS != 0 => Sight::SystemCalls,
                    _ if second & scouted::UNFINISHED != 0 => Sight::Beginning,
                    _ if second & scouted::BUSY_PAGES != 0 => Sight::QuietPages,
                    _ => Sight::Whole,
                },
            },
            Record::Dealings => EventKind::Dealings { slot: slot()?, has_any: second != 0 },
            Record::Polls => {
                EventKind::Polls { span_ns: self.clock.duration_ns(first), work_ns: self.clock.duration_ns(second) }
            }
            _ => return None,
        })
    }

    fn site(&self, function: u64, address: u64) -> Site {
        let function = function.checked_sub(1).and_then(|number| self.functions.get(&number)).map(|it| it.function);
        Site { function, address: function.and((address != 0).then_some(address)) }
    }
}
