//! How long a rank has waited in polls and probes, which do not say what they wait for.

use std::ops::Range;

/// So much of a pause between two polls is the loop around them. The rest may be work.
const LOOP_NS: u64 = 1000;
/// A probe may see a message a little before the clocks say that it was sent.
const SLACK_NS: u64 = 20_000;

/// The polls and probes since the rank last got something.
#[derive(Default)]
pub struct Polling {
    /// When the last of them returned.
    end_ns: u64,
    /// The time in them that no partner has been blamed for.
    idle_ns: u64,
    ends_in_probe: bool,
    is_over: bool,
}

impl Polling {
    pub fn add(&mut self, call: Range<u64>, is_probe: bool) {
        let before_ns = if self.is_over || self.idle_ns == 0 {
            0
        } else {
            self.idle_ns + call.start.saturating_sub(self.end_ns).min(LOOP_NS)
        };
        let idle_ns = before_ns + call.end.saturating_sub(call.start);
        *self = Self { end_ns: call.end, idle_ns, ends_in_probe: is_probe, is_over: false };
    }

    /// Adds polls that the trace leaves out.
    pub fn extend(&mut self, until_ns: u64, idle_ns: u64) {
        self.idle_ns += idle_ns.min(until_ns.saturating_sub(self.end_ns));
        self.end_ns = self.end_ns.max(until_ns);
    }

    pub fn end_ns(&self) -> u64 {
        self.end_ns
    }

    /// Takes the time that went on waiting for a partner's call, which the rank asked for at `asked_ns`.
    ///
    /// A probe may have returned because another message came, and a test can only be for an earlier request.
    pub fn claim(&mut self, asked_ns: u64, came_ns: u64) -> u64 {
        let was_awaited =
            if self.ends_in_probe { came_ns <= self.end_ns.saturating_add(SLACK_NS) } else { asked_ns <= self.end_ns };
        let claimed_ns = if was_awaited { self.idle_ns.saturating_sub(self.end_ns.saturating_sub(came_ns)) } else { 0 };
        (self.idle_ns, self.is_over) = (self.idle_ns - claimed_ns, true);
        claimed_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn after(calls: impl IntoIterator<Item = Range<u64>>, is_probe: bool) -> Polling {
        let mut polling = Polling::default();
        calls.into_iter().for_each(|call| polling.add(call.start * MS..call.end * MS, is_probe));
        polling
    }

    #[test]
    fn work_between_polls_neither_counts_nor_ends_the_wait() {
        assert_eq!(after([1..11, 50..60], false).claim(0, 70 * MS), 20 * MS + LOOP_NS);
    }

    #[test]
    fn tests_do_not_wait_for_a_later_request() {
        assert_eq!(after([1..11, 12..20], false).claim(25 * MS, 30 * MS), 0);
    }

    #[test]
    fn a_probe_waits_only_for_what_came_meanwhile_and_each_moment_counts_once() {
        let mut polling = after(Some(0..30), true);
        let claims = [34, 10, 30, 30].map(|came| polling.claim(40 * MS, came * MS) / MS);
        assert_eq!(claims, [0, 10, 20, 0]);
    }

    #[test]
    fn polls_before_a_message_are_no_wait_for_the_next() {
        let mut polling = after(Some(0..30), true);
        polling.claim(35 * MS, 34 * MS);
        polling.add(40 * MS..45 * MS, true);
        assert_eq!(polling.claim(45 * MS, 45 * MS), 5 * MS);
    }
}
