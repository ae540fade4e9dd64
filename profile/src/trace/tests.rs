use crate::{Collective, Communicator, EventKind, FunctionId, Message, Post, Profile};

type Line<'a> = &'a [(u64, EventKind)];

fn send(peer: u32) -> EventKind {
    EventKind::Send(Message { peer, ..Message::default() })
}

fn receive(peer: u32, request: Option<u64>) -> EventKind {
    EventKind::Receive(Message { peer, request, ..Message::default() })
}

fn post(request: u64, peer: Option<u32>) -> EventKind {
    EventKind::Post(Post { request, peer, ..Post::default() })
}

/// For each rank, the time of each event and the id of its message.
fn replayed(hosts: &[&str], lines: &[Line]) -> Vec<Vec<(u64, Option<u64>)>> {
    let mut profile = Profile::default();
    for (rank, line) in lines.iter().enumerate() {
        profile = profile.with_rank(&[&[("main", 1, 1)]]).with_timeline(rank, 0, line);
        profile.processes[rank].host = hosts[rank % hosts.len()].into();
    }
    let mut found = vec![Vec::new(); lines.len()];
    for (timeline, event) in profile.replay() {
        let id = if let EventKind::Send(end) | EventKind::Receive(end) = event.kind { end.id } else { None };
        found[timeline].push((event.time_ns, id));
    }
    found
}

fn ids_of_last(lines: &[Line]) -> Vec<u64> {
    replayed(&["one"], lines).pop().unwrap().into_iter().filter_map(|(_, id)| id).collect()
}

#[test]
fn receives_are_matched_in_the_order_of_their_posting() {
    let sends: Line = &[(1, send(2)), (2, send(2)), (3, send(2))];
    let posts = [(4, post(1, Some(0))), (5, post(2, None))];
    let backwards = [(6, receive(0, None)), (7, receive(0, Some(2))), (8, receive(0, Some(1)))];
    assert_eq!(ids_of_last(&[sends, &[], &[&posts[..], &backwards].concat()]), [2, 1, 0]);
    // The first is cancelled, and the wildcard takes another rank's message.
    let elsewhere = [(6, receive(0, None)), (7, receive(1, Some(2))), (8, EventKind::Abandon { request: 1 })];
    assert_eq!(ids_of_last(&[sends, &[(0, send(2))], &[&posts[..], &elsewhere].concat()]), [1, 0]);
}

#[test]
fn messages_are_matched_within_their_communicator() {
    let on = |copy, peer| Message { peer, communicator: Communicator { group: 0, copy }, ..Message::default() };
    let sends = [(1, EventKind::Send(on(7, 1))), (2, EventKind::Send(on(8, 1)))];
    assert_eq!(ids_of_last(&[&sends, &[(3, EventKind::Receive(on(8, 0))), (4, EventKind::Receive(on(7, 0)))]]), [1, 0]);
}

#[test]
fn a_receive_whose_send_is_missing_does_not_take_a_later_one() {
    let lines = replayed(&["one"], &[&[(900_000, send(1))], &[(10, receive(0, None)), (900_010, receive(0, None))]]);
    assert_eq!(lines[1], [(10, None), (900_010, Some(0))]);
}

#[test]
fn a_host_whose_clock_is_behind_moves_as_a_whole() {
    let lines: [Line; 2] = [&[(1000, send(1)), (1100, receive(1, None))], &[(10, receive(0, None)), (60, send(0))]];
    assert_eq!(
        replayed(&["one", "two"], &lines),
        [[(1000, Some(0)), (1100, Some(1))], [(1000, Some(0)), (1050, Some(1))]]
    );
}

#[test]
fn a_barrier_aligns_hosts_too() {
    let (barrier, leave) = (EventKind::Collective(Collective::default()), EventKind::Leave(FunctionId(0)));
    let lines = replayed(&["one", "two"], &[&[(5000, barrier), (5010, leave)], &[(10, barrier), (500, leave)]]);
    assert_eq!(lines, [[(5000, None), (5010, None)], [(4510, None), (5000, None)]]);
}

#[test]
fn clocks_that_drift_apart_still_let_no_message_arrive_early() {
    let lines: [Line; 2] =
        [&[(100, send(1)), (1000, receive(1, None))], &[(50, receive(0, None)), (9_000_000, send(0))]];
    let lines = replayed(&["one", "two"], &lines);
    assert!(lines[0][0].0 <= lines[1][0].0 && lines[1][1].0 <= lines[0][1].0, "{lines:?}");
    assert!(lines.concat().iter().all(|(_, id)| id.is_some()), "{lines:?}");
}

#[test]
fn an_impossible_pairing_is_given_up() {
    let lines: [Line; 2] = [&[(10, receive(1, None)), (20, send(1))], &[(10, receive(0, None)), (20, send(0))]];
    assert_eq!(replayed(&["one"], &lines), [[(10, None), (20, Some(0))], [(20, Some(0)), (20, Some(1))]]);
}
