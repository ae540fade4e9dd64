//! Searches a sorted table that is not in the processor's caches.

/// As [`slice::partition_point`]. Each round looks at several elements, whose misses then overlap.
#[inline]
pub fn partition_point<T>(table: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    const WAYS: usize = 8;
    let (mut start, mut length) = (0, table.len());
    while length > WAYS {
        let stride = length.div_ceil(WAYS);
        let passed = (1..WAYS).filter(|way| table.get(start + way * stride - 1).is_some_and(&is_before)).count();
        start += passed * stride;
        length = stride.min(table.len() - start);
    }
    start + table[start..start + length].iter().filter(|element| is_before(element)).count()
}

#[cfg(test)]
#[test]
fn it_agrees_with_a_binary_search() {
    let table: alloc::vec::Vec<usize> = (0..600).map(|index| index / 3 * 2).collect();
    for table in (0..table.len()).map(|length| &table[..length]) {
        for key in 0..=table.len() {
            assert_eq!(partition_point(table, |&at| at < key), table.partition_point(|&at| at < key));
        }
    }
}
