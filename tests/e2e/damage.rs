//! One case of each kind of damage to a profile that could hurt its reader. `scripts/fuzz` looks for more.

use instr_runtime::layout::parallel::Traffic;
use instr_runtime::layout::process::{CELL_BYTES, FIRST_CELL, Header, Kind, Link, Page};
use instr_runtime::layout::trace::{Run as Ranks, TraceBlock};
use instr_testkit::{Mpi, Report, Sandbox};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::input_limits::{assert_refused, capped};

tests![
    a_lost_cell_is_reported,
    a_lost_countdown_adds_no_calls,
    a_catalog_that_fails_its_checksum_is_reported,
    a_catalog_that_unpacks_to_endless_lines,
    a_run_that_was_copied_without_its_catalogs,
    ranks_that_no_job_has,
    communicators_that_no_job_has,
];

/// A run, and the file of one of its processes.
struct Recording<'a> {
    sandbox: &'a Sandbox,
    run: String,
    path: String,
    bytes: Vec<u8>,
}

impl<'a> Recording<'a> {
    /// Makes a traced run of two ranks.
    fn new(sandbox: &'a Sandbox) -> Self {
        sandbox.compile_with(Mpi::OPEN_MPI.c, "fuzz/traffic.c", "app", &["-O2"]);
        sandbox.rewrite("app", "app.inst", &[]);
        Mpi::OPEN_MPI.launch(sandbox, 2, "app.inst").env("INSTR_TRACE", "1").succeeds();
        Self::read(sandbox)
    }

    fn read(sandbox: &'a Sandbox) -> Self {
        let run = sandbox.runs(".").remove(0);
        let first_in = |folder: String| format!("{folder}/{}", sandbox.entries(&folder)[0]);
        let path = first_in(first_in(format!("{run}/hosts")));
        Self { sandbox, run, bytes: sandbox.read(&path), path }
    }

    /// The offset of the first cell of a kind.
    fn find(&self, kind: Kind) -> usize {
        let kind_at = |offset: usize| Link::read_from_prefix(&self.bytes[offset..]).expect("such a cell").0.kind();
        // The rest of a longer cell could pass for any kind.
        let next = |&offset: &usize| match kind_at(offset) {
            Some(Kind::Function) => Some(offset + 2 * CELL_BYTES as usize),
            Some(Kind::Trace) => Some(offset + size_of::<TraceBlock>()),
            _ => Some(offset + CELL_BYTES as usize),
        };
        std::iter::successors(Some(FIRST_CELL as usize), next).find(|&offset| kind_at(offset) == Some(kind)).unwrap()
    }

    /// Writes the file with only this change.
    fn change<T: FromBytes + IntoBytes + Immutable>(&self, offset: usize, change: impl FnOnce(&mut T)) {
        let (mut bytes, (mut value, _)) = (self.bytes.clone(), T::read_from_prefix(&self.bytes[offset..]).unwrap());
        change(&mut value);
        value.write_to_prefix(&mut bytes[offset..]).unwrap();
        self.sandbox.write(&self.path, bytes);
    }

    fn catalogs(&self) -> Vec<String> {
        let folder = format!("{}/modules", self.run);
        self.sandbox.entries(&folder).iter().map(|name| format!("{folder}/{name}")).collect()
    }

    #[track_caller]
    fn assert_opens_with_gap(&self, clue: &str) {
        let gaps = capped(self.sandbox, &["report"]).json::<Report>().gaps;
        assert!(gaps.iter().any(|gap| gap.contains(clue)), "no gap has `{clue}`: {gaps:?}");
        capped(self.sandbox, &["analyze"]).succeeds();
        capped(self.sandbox, &["export", "--to", "perfetto", "-o", "perfetto"]).succeeds();
    }
}

fn a_lost_countdown_adds_no_calls(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite("faults/trials.c", &[]);
    sandbox.program("app.inst").succeeds();
    let mut stale = Recording::read(sandbox);
    let page = Page::read_from_prefix(&stale.bytes[stale.find(Kind::Page)..]).unwrap().0;
    // A full disk leaves this: a header that does not reach the page, and whatever was there before.
    stale.bytes[page.start as usize..][..page.bytes as usize].fill(0);
    stale.change(0, |header: &mut Header| header.file_bytes = page.start);
    assert!((1..=3_000_000).contains(&sandbox.report(".").calls("hot")));
}

fn a_lost_cell_is_reported(sandbox: &Sandbox) {
    let recording = Recording::new(sandbox);
    assert_eq!(sandbox.report(".").gaps, [""; 0]);
    recording.change(recording.find(Kind::Function), |link: &mut Link| link.owner = 0);
    recording.assert_opens_with_gap("its file is damaged");
}

fn a_catalog_that_fails_its_checksum_is_reported(sandbox: &Sandbox) {
    let recording = Recording::new(sandbox);
    for path in recording.catalogs() {
        let mut bytes = sandbox.read(&path);
        *bytes.iter_mut().nth_back(7).expect("a gzip trailer") ^= 1;
        sandbox.write(&path, bytes);
    }
    recording.assert_opens_with_gap("names may be wrong");
}

fn a_catalog_that_unpacks_to_endless_lines(sandbox: &Sandbox) {
    let recording = Recording::new(sandbox);
    sandbox.tool("sh").args(["-c", "yes '' | head -c 100M | gzip -1 >lines"]).succeeds();
    recording.catalogs().iter().for_each(|path| sandbox.write(path, sandbox.read("lines")));
    recording.assert_opens_with_gap("is damaged");
}

fn a_run_that_was_copied_without_its_catalogs(sandbox: &Sandbox) {
    let recording = Recording::new(sandbox);
    sandbox.tool("rm").args(["-r", &format!("{}/modules", recording.run)]).succeeds();
    recording.assert_opens_with_gap("have no name");
}

fn ranks_that_no_job_has(sandbox: &Sandbox) {
    let recording = Recording::new(sandbox);
    let otf2 = || capped(sandbox, &["export", "--to", "otf2", "-o", "otf2"]);
    recording.change(0, |header: &mut Header| header.rank_plus_one = u32::MAX);
    recording.assert_opens_with_gap("is left out");
    recording.change(recording.find(Kind::Traffic), |traffic: &mut Traffic| traffic.to = u32::MAX - 1);
    recording.assert_opens_with_gap("its file is damaged");
    otf2().succeeds();
    recording.change(0, |header: &mut Header| header.rank_plus_one = 1 << 23);
    assert_refused(otf2(), "lacks more than");
}

fn communicators_that_no_job_has(sandbox: &Sandbox) {
    let recording = Recording::new(sandbox);
    for claim in [Ranks { first: 1, count: u32::MAX, step: 0 }, Ranks { first: 1 << 30, count: 2, step: 1 }] {
        recording.change(recording.find(Kind::Members) + CELL_BYTES as usize, |ranks: &mut Ranks| *ranks = claim);
        recording.assert_opens_with_gap("list of ranks is damaged");
    }
}
