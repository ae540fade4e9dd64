//! What the watched words say about each call site's buffers. The word that is used soonest speaks for them all.

use instr_profile::{Buffer, Sight, Unwatched, Watched};
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{History, Lane, Manner, Sample, Spot, Transfer};
use super::pace::{LEAST_WORK_NS, Pace, stretch};

/// So much nominal work lies between a call and an access, which the program makes there if that is known.
#[derive(Debug, Clone, Copy)]
pub struct Distance {
    pub work_ns: u64,
    pub site: Option<Spot>,
}

/// The buffers that one call site lends the library, in one direction.
#[derive(Debug, Default)]
pub struct Stream {
    /// Up to the first access that conflicts with the transfer.
    first_use: Option<Distance>,
    /// The same where the access came in an iteration that had next to no work.
    first_hasty_use: Option<(Distance, (u32, u32))>,
    /// For each stretch of code, by the contexts around it: its accesses in iterations with work, and without.
    paces: FxHashMap<(u32, u32), [u32; 2]>,
    /// The longest that a word was seen to be left alone.
    longest_watch_ns: u64,
    /// The program was seen to use what arrived.
    pub is_read: bool,
    /// Back to the last write before the transfer.
    last_write: Option<Distance>,
    /// By the offset of a word: how far after the call it has been watched, at most.
    pub words: FxHashMap<u64, u64>,
    /// The offsets of those that were watched up to a send.
    words_sent: FxHashSet<u64>,
    /// How many the largest buffer has.
    most_words: u64,
    /// How far after the call no access to any byte went unseen; and no system call's.
    surveyed_ns: [Option<u64>; 2],
    /// How far a scout has met nothing, with no reason for doubt but a busy page or its limit on time.
    scouted_ns: Option<u64>,
    /// Up to the first call that may use memory which the trace does not name.
    first_opaque_call: Option<Distance>,
    /// For how many transfers a scout has looked.
    pub surveys: usize,
    /// Before it uses the buffer, the program uses a file or memory that the message may announce.
    may_be_signal: bool,
    /// Between the last write and a send, a scout has seen it use none that the send could announce.
    has_private_lead: bool,
}

/// What the watchpoints saw of one transfer's buffer. Accesses are placed by the call that follows them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seen {
    /// After the transfer.
    pub first_use: Option<u32>,
    /// The last call up to which some word was watched.
    pub watched_until: u32,
}

#[derive(Default)]
pub struct Uses {
    /// By the context of the call that starts the transfer, and whether the buffer is incoming.
    streams: FxHashMap<(u32, bool), Stream>,
    /// By the index of a transfer that filled a buffer.
    pub arrivals: FxHashMap<u32, Seen>,
    /// By the index of a send: a call since which its watched words have not been written.
    pub ready_since: FxHashMap<u32, Readiness>,
}

#[derive(Debug, Clone, Copy)]
pub struct Readiness {
    pub call: u32,
    /// A write came just before that call. Otherwise the watch began there.
    pub is_written: bool,
}

fn shorten(known: &mut Option<Distance>, new: Distance) {
    *known = Some(known.filter(|known| known.work_ns <= new.work_ns).unwrap_or(new));
}

/// How many words the runtime divides a buffer into. It cannot tell those of one with holes.
fn words_in(buffer: &Buffer) -> u64 {
    if buffer.has_holes { u64::MAX } else { buffer.span >> (buffer.address | buffer.span | 8).trailing_zeros() }
}

impl Stream {
    /// How far past its call the transfer could be left unfinished.
    ///
    /// Data that arrives and is never seen to be read may be read at a word that was not watched, and at any time.
    pub fn window(&self, is_incoming: bool) -> Option<Distance> {
        let mut first = self.first_use;
        // On a busy machine, a few iterations of any code seem to have work.
        let rarely_works = |[unhurried, hasty]: [u32; 2]| 2 * unhurried < hasty;
        if let Some((hasty, _)) = self.first_hasty_use.filter(|(_, stretch)| rarely_works(self.paces[stretch])) {
            shorten(&mut first, hasty);
        }
        match first {
            _ if is_incoming && (!self.is_read || self.may_be_signal) => None,
            None => Some(Distance { work_ns: self.longest_watch_ns, site: None }),
            first => first,
        }
    }

    /// Whether every word has at some time been watched for so much work.
    pub fn is_wholly_watched(&self, work_ns: u64) -> bool {
        self.words.values().filter(|&&watched_ns| watched_ns >= work_ns).count() as u64 >= self.most_words
    }

    /// Whether every word has at some time been watched until it was sent.
    pub fn is_wholly_watched_until_sent(&self) -> bool {
        self.words_sent.len() as u64 >= self.most_words.max(1)
    }

    /// Whether no byte can have been written after [`Self::lead`], and nothing that the send might announce.
    pub fn vouches_for_lead(&self) -> bool {
        self.has_private_lead && self.is_wholly_watched_until_sent()
    }

    /// How far after the call [`Self::vouches_for`] holds, if a call that the trace says too little of ends that.
    pub fn surveyed_part(&self) -> Option<Distance> {
        self.first_opaque_call.filter(|call| self.vouches_for(call.work_ns))
    }

    /// Whether an access within so much work of the call would have been seen, to whichever byte and by whatever means.
    pub fn vouches_for(&self, work_ns: u64) -> bool {
        self.surveyed_ns[usize::from(self.is_wholly_watched(work_ns))].is_some_and(|surveyed_ns| surveyed_ns >= work_ns)
    }

    /// Whether at least an early access would have been seen, and any in most of the buffer or at a watched word.
    pub fn speaks_for(&self, work_ns: u64) -> bool {
        self.scouted_ns.is_some_and(|scouted_ns| scouted_ns >= work_ns)
    }

    /// How far before its call the data is ready.
    pub fn lead(&self) -> Option<Distance> {
        self.last_write.filter(|lead| lead.work_ns >= LEAST_WORK_NS)
    }
}

impl Uses {
    pub fn of(history: &History, lane: &Lane, pace: &Pace) -> Self {
        let mut uses = Self::default();
        for sample in &lane.samples {
            if sample.watched != Watched::Upcoming {
                uses.note_first_use(history, lane, pace, sample);
            }
            if sample.watched != Watched::Received {
                uses.note_last_write(lane, pace, sample);
            }
        }
        lane.transfers.iter().for_each(|transfer| _ = uses.note_outcome(history, lane, pace, transfer));
        uses
    }

    fn note_outcome(&mut self, history: &History, lane: &Lane, pace: &Pace, transfer: &Transfer) -> Option<()> {
        let (from, needed) = (transfer.finished? as usize, lane.outcome_needed_at(transfer)? as usize);
        let stream = self.streams.get_mut(&(lane.start_of(transfer).context, !transfer.kind.is_outgoing()))?;
        let site = Some(history.spot_of(&lane.calls[needed]));
        shorten(&mut stream.first_use, Distance { work_ns: pace.nominal[needed] - pace.nominal[from], site });
        Some(())
    }

    pub fn stream(&self, lane: &Lane, transfer: &Transfer, is_incoming: bool) -> Option<&Stream> {
        self.streams.get(&(lane.start_of(transfer).context, is_incoming))
    }

    fn note_first_use(&mut self, history: &History, lane: &Lane, pace: &Pace, sample: &Sample) -> Option<()> {
        let (transfer, is_incoming) = (lane.transfer(sample.transfer), sample.watched == Watched::Received);
        let (from, last_call) = (transfer.finished?, lane.calls.len() as u32 - 1);
        let (ended, why) = sample.end.map_or((last_call, None), |(call, why)| (call.min(last_call), Some(why)));
        let stream = self.streams.entry((lane.start_of(transfer).context, is_incoming)).or_default();
        let buffer = lane.buffer(transfer, is_incoming)?;
        stream.most_words = stream.most_words.max(words_in(buffer));
        stream.may_be_signal |= is_incoming && sample.has_dealings && !transfer.kind.is_one_sided();

        let touch = sample.touches.iter().min_by_key(|touch| touch.time_ns);
        let point_of = |call: u32| pace.nominal[call as usize];
        let by_program =
            touch.map(|it| (lane.call_at(it.time_ns).max(from), pace.point_at(lane, it.earliest_ns), Some(it.before)));
        // What a scout has foreseen and no watchpoint has timed, such as a system call, may come first in its stretch.
        let survey = sample.survey.filter(|it| (from + 1..=last_call).contains(&it.until));
        let foreseen = survey.filter(|it| it.is_touched && by_program.is_none_or(|(call, ..)| call > it.until));
        let by_program = foreseen.map(|it| (it.until, point_of(it.until - 1), None)).or(by_program);
        if let Some(survey) = survey {
            let opaque = (from + 1..survey.until).find(|&call| lane.is_opaque(&lane.calls[call as usize]));
            let reach_ns = match opaque {
                None if survey.is_touched => u64::MAX,
                call => point_of(call.unwrap_or(survey.until)) - point_of(from),
            };
            if let Some(call) = opaque {
                let site = Some(history.spot_of(&lane.calls[call as usize]));
                shorten(&mut stream.first_opaque_call, Distance { work_ns: reach_ns, site });
            }
            stream.surveys += 1;
            let [of_all, of_system_calls] = &mut stream.surveyed_ns;
            let extend = |known: &mut Option<u64>, holds: bool| *known = holds.then_some(reach_ns).max(*known);
            extend(of_all, survey.sight == Sight::Whole);
            extend(of_system_calls, survey.sight != Sight::Beginning);
            extend(&mut stream.scouted_ns, survey.sight != Sight::SystemCalls);
        }
        let is_passed_on = is_incoming && why == Some(Unwatched::Sent);
        let by_library = (is_passed_on || why == Some(Unwatched::Refilled)).then_some(ended);
        stream.is_read |= is_incoming && (by_program.is_some() || is_passed_on);
        // A put or a get has to be over before the PEs synchronise.
        let is_fence = |&call: &u32| lane.calls[call as usize].manner == Manner::Fence;
        let fence = transfer.kind.is_one_sided().then(|| (from + 1..=ended).find(is_fence)).flatten();

        if why == Some(Unwatched::Freed) && touch.is_none() {
            // When is not known, so it may have been at once.
            shorten(&mut stream.first_use, Distance { work_ns: 0, site: None });
        }
        let at_call = |call: u32| (call, point_of(call), Some(history.spot_of(&lane.calls[call as usize])));
        let by_calls = by_library.into_iter().chain(fence).map(at_call);
        let conflicts = by_program.into_iter().chain(by_calls);
        let conflict = conflicts.min_by_key(|&(call, point, _)| (call, point));
        if is_incoming {
            let seen = self.arrivals.entry(sample.transfer).or_default();
            let used = by_program.map(|(call, ..)| call).or(is_passed_on.then_some(ended));
            seen.first_use = seen.first_use.into_iter().chain(used).min();
            seen.watched_until = seen.watched_until.max(ended);
        }
        if !survey.is_some_and(|it| it.is_touched) {
            let watched_ns = conflict.map_or(point_of(ended).saturating_sub(point_of(from)), |_| u64::MAX);
            let known = stream.words.entry(sample.address.wrapping_sub(buffer.address)).or_default();
            *known = watched_ns.max(*known);
        }
        let Some((call, point, site)) = conflict else {
            stream.longest_watch_ns = stream.longest_watch_ns.max(point_of(ended).saturating_sub(point_of(from)));
            return None;
        };
        let distance = Distance { work_ns: point.saturating_sub(point_of(from)), site };
        let code = (lane.calls[call.saturating_sub(1) as usize].context, lane.calls[call as usize].context);
        let is_hasty = stretch(&pace.nominal, call as usize) < LEAST_WORK_NS;
        stream.paces.entry(code).or_default()[usize::from(is_hasty)] += 1;
        match stream.first_hasty_use {
            Some((_, other)) if is_hasty && other != code => shorten(&mut stream.first_use, distance),
            Some((known, _)) if is_hasty && known.work_ns <= distance.work_ns => {}
            _ if is_hasty => stream.first_hasty_use = Some((distance, code)),
            _ => shorten(&mut stream.first_use, distance),
        }
        Some(())
    }

    fn note_last_write(&mut self, lane: &Lane, pace: &Pace, sample: &Sample) -> Option<()> {
        let (earlier, (ended, why)) = (lane.transfer(sample.transfer), sample.end?);
        let stream = self.streams.entry((lane.start_of(earlier).context, false)).or_default();
        if why == Unwatched::Spent {
            // The writes went on after the log was full.
            shorten(&mut stream.last_write, Distance { work_ns: 0, site: None });
        }
        let holds_word =
            |&index: &u32| lane.buffer(lane.transfer(index), false).is_some_and(|it| it.holds(sample.address));
        let send =
            lane.calls.get(ended as usize).filter(|_| why == Unwatched::Sent)?.starts.clone().find(holds_word)?;
        let buffer = lane.buffer(lane.transfer(send), false)?;
        stream.most_words = stream.most_words.max(words_in(buffer));
        if buffer.is_on_stack {
            // What a system call writes there is not seen.
            shorten(&mut stream.last_write, Distance { work_ns: 0, site: None });
        }
        stream
            .words_sent
            .extend((sample.survey.is_none() && !buffer.is_on_stack).then(|| sample.address - buffer.address));
        let touch = sample.touches.iter().max_by_key(|touch| touch.time_ns);
        let call = touch.map_or(earlier.finished?, |touch| lane.call_at(touch.time_ns));
        stream.has_private_lead |= touch.is_some() && [call, ended].iter().all(|call| sample.private.contains(call));
        let new = Readiness { call, is_written: touch.is_some() };
        let known = self.ready_since.entry(send).or_insert(new);
        *known = std::cmp::max_by_key(*known, new, |it| (it.is_written, it.call));

        let work_ns = pace.nominal[ended as usize].saturating_sub(pace.point_at(lane, touch?.latest_ns));
        shorten(&mut stream.last_write, Distance { work_ns, site: Some(touch?.after) });
        Some(())
    }
}
