//! Studies over several runs.

use instr_testkit::{Sandbox, marked_line};
use serde_json::Value;

use super::{SERIAL, build_ranks, exactly, line, run_ranks};

tests![work_that_every_rank_repeats_limits_scaling, a_label_shows_which_function_outgrows_the_rest];

fn work_that_every_rank_repeats_limits_scaling(sandbox: &Sandbox) {
    build_ranks(sandbox, &["-g"]);
    let [four, one, two] = [4, 1, 2].map(|ranks| run_ranks(sandbox, "amdahl", ranks, false));
    let [finding] = exactly(sandbox.findings(&[&four, &one, &two, "--plot", "study.svg"]));
    finding.assert_is("poor-scaling", "refine", &line("refine"), 180);
    let analysis: Value = sandbox.instr(&["analyze", &four, &one, &two]).json();
    let study = &analysis["studies"][0];
    assert!((1.2..2.8).contains(&study["points"][2]["speedup"].as_f64().unwrap()), "{study:#}");
    let parse = "import sys, xml.dom.minidom as dom; dom.parse(sys.argv[1])";
    sandbox.tool("python3").args(["-c", parse, "study.svg"]).succeeds();
    assert!(String::from_utf8(sandbox.read("study.svg")).unwrap().contains(">refine<"));

    let [one, two] = [1, 2].map(|ranks| run_ranks(sandbox, "scalable", ranks, false));
    exactly::<0>(sandbox.findings(&[&one, &two]));
}

fn a_label_shows_which_function_outgrows_the_rest(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(SERIAL, &["-g"]);
    for cells in ["20", "40", "80"] {
        let labels = format!("cells={cells},solver=cg");
        sandbox.program("app.inst").arg(cells).env("INSTR_LABELS", labels).env("INSTR_OUT", cells).succeeds();
    }
    let [finding] = exactly(sandbox.findings(&["20", "40", "80"]));
    finding.assert_is("poor-scaling", "each_pair", &marked_line(SERIAL, "each pair"), 1600);
    assert!(finding.evidence.contains("cells^"), "{finding:#?}");
    let outcome = sandbox.instr(&["analyze", "20", "20", "--plot", "study.svg"]).run().expect_status(1);
    assert!(outcome.stderr.contains("--plot needs a study") && !sandbox.path("study.svg").exists(), "{outcome}");
}
