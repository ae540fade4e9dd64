//! Finds out which of several possible changes gain something, and which gain only together.

/// Changes that are to be made together.
#[derive(Debug, PartialEq, Eq)]
pub struct Bundle {
    /// Indices of candidates, in ascending order.
    pub members: Vec<usize>,
    pub gain_ns: u64,
}

/// How many candidates to weigh, since each takes several predictions, and those take time for every call.
pub fn most_candidates(calls: usize) -> usize {
    if calls < 300_000 { 16 } else { 6 }
}

/// `gain` predicts what the chosen ones of `count` candidates gain. They are ordered from the most promising.
/// The bundles' gains add up to no more than that of all candidates, and each is at least `least_ns`.
pub fn bundles(count: usize, least_ns: u64, gain: impl Fn(&[bool]) -> u64) -> Vec<Bundle> {
    let least_ns = least_ns.max(1);
    let without = |chosen: &[bool], left_out: usize| {
        let rest: Vec<bool> = chosen.iter().enumerate().map(|(index, &is_in)| is_in && index != left_out).collect();
        if rest.contains(&true) { gain(&rest) } else { 0 }
    };
    let mut chosen = vec![true; count];
    let mut total = without(&chosen, count);
    if total < least_ns {
        return Vec::new();
    }
    // One at a time, because either of two may do.
    for index in (0..count).rev() {
        let rest = without(&chosen, index);
        if rest + least_ns / 8 >= total {
            (chosen[index], total) = (false, rest);
        }
    }
    let losses = |chosen: &[bool], total: u64| -> Vec<u64> {
        let loss = |index: usize| if chosen[index] { total.saturating_sub(without(chosen, index)) } else { 0 };
        (0..count).map(loss).collect()
    };
    let (mut before, mut found) = (losses(&chosen, total), Vec::new());
    while let Some(chief) = (0..count).rev().filter(|&it| chosen[it] && total >= least_ns).max_by_key(|&it| before[it])
    {
        chosen[chief] = false;
        let after = losses(&chosen, total.saturating_sub(before[chief]));
        let is_member = |&index: &usize| index == chief || (chosen[index] && 2 * after[index] < before[index]);
        let members: Vec<usize> = (0..count).filter(is_member).collect();
        members.iter().for_each(|&index| chosen[index] = false);
        let rest = without(&chosen, count);
        found.push(Bundle { members, gain_ns: total.saturating_sub(rest) });
        (before, total) = (after, rest);
    }
    found.retain(|bundle| bundle.gain_ns >= least_ns);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_that_need_each_other_are_bundled_and_useless_ones_left_out() {
        let gain = |is_in: &[bool]| 900 * u64::from(is_in[0] && is_in[3]) + 400 * u64::from(is_in[2] || is_in[4]);
        let expected = [Bundle { members: vec![0, 3], gain_ns: 900 }, Bundle { members: vec![2], gain_ns: 400 }];
        assert_eq!(bundles(5, 100, gain), expected);
        assert_eq!(bundles(5, 500, gain), expected[..1]);
    }
}
