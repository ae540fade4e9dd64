//! Counters, energy, the linker's order, and a user's own rules.

use instr_testkit::{Mpi, Sandbox, marked_line, repository};
use serde_json::Value;

use super::{SERIAL, build_ranks, exactly, persistently};

tests![
    repeated_page_faults_are_found_and_first_touches_are_not,
    energy_is_modelled_and_measured,
    ranks_on_one_host_share_its_energy,
    lld_takes_the_symbol_order,
    the_manuals_rule_runs_and_a_broken_one_prints_nothing,
];

fn repeated_page_faults_are_found_and_first_touches_are_not(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(SERIAL, &["-g"]);
    let findings = |mode: &str| {
        sandbox.program("app.inst").arg(mode).env("INSTR_EVENTS", "page-faults").env("INSTR_OUT", mode).succeeds();
        sandbox.findings(&[mode])
    };
    let [finding] = persistently(|| findings("drop"), exactly);
    assert_eq!((&*finding.rule, &*finding.function), ("page-faults", "fill"));
    assert_eq!(finding.location, Some(marked_line(SERIAL, "fill")));
    exactly::<0>(findings("keep"));
}

/// Makes a folder like the kernel's, with counters that are 2 J short of wrapping.
fn make_powercap(sandbox: &Sandbox, zones: &[&str]) {
    for (zone, &name) in zones.iter().enumerate() {
        sandbox.make_folder(&format!("powercap/intel-rapl:{zone}"));
        for (file, text) in [("name", name), ("energy_uj", "262141000000\n"), ("max_energy_range_uj", "262143000000\n")]
        {
            sandbox.write(&format!("powercap/intel-rapl:{zone}/{file}"), text);
        }
    }
}

/// A measured shell moves the counter past the end of its range.
fn energy_is_modelled_and_measured(sandbox: &Sandbox) {
    sandbox.rewrite(&sandbox.arch.installed("bin/dash"), "sh.inst", &[]);
    make_powercap(sandbox, &["package-0\n", "psys\n"]);
    let script = "for zone in powercap/*; do echo 5000000 > $zone/energy_uj; done";
    let settings = [("INSTR_POWERCAP", "powercap"), ("INSTR_EVENTS", "page-faults")];
    sandbox.program("sh.inst").args(["-c", script]).envs(&settings).succeeds();
    sandbox.write("model", "\u{feff}# A joule each\r\nPage-Faults = 1e9\r\n");
    let energy = &sandbox.instr(&["analyze", "--power-model", "model"]).json::<Value>()["energy"];
    assert_eq!(energy["measured_joules"], 7.0);
    let joules = energy["modelled"][0]["joules"].as_f64().unwrap();
    assert!(joules >= 1.0 && joules.fract() == 0.0, "{energy:#}");
    sandbox.write("model", "watts = 1\nwatts\n");
    let outcome = sandbox.instr(&["analyze", "--power-model", "model"]).run().expect_status(1);
    assert!(outcome.stderr.contains("model:2: "), "{outcome}");
}

fn ranks_on_one_host_share_its_energy(sandbox: &Sandbox) {
    build_ranks(sandbox, &[]);
    make_powercap(sandbox, &["package-0\n", "package-1\n"]);
    let measured = || {
        let settings = [("INSTR_POWERCAP", "powercap"), ("INSTR_OUT", "out")];
        Mpi::OPEN_MPI.launch(sandbox, 2, "app.inst").arg("energy").envs(&settings).succeeds();
        sandbox.instr(&["analyze", "out"]).json::<Value>()["energy"]["measured_joules"].take()
    };
    assert_eq!(measured(), 2.0 * 7.0);
    // Half of a host's energy would be a wrong figure.
    make_powercap(sandbox, &["package-0\n", "package-1\n"]);
    std::fs::remove_file(sandbox.path("powercap/intel-rapl:1/max_energy_range_uj")).unwrap();
    assert_eq!(measured(), Value::Null);
}

fn lld_takes_the_symbol_order(sandbox: &Sandbox) {
    let flags = ["-O2", "-ffunction-sections", "-fuse-ld=lld"];
    sandbox.compile(SERIAL, "app", &flags);
    // Its time is then `fill`'s own.
    sandbox.rewrite("app", "app.inst", &["--exclude", "memset"]);
    sandbox.program("app.inst").arg("drop").succeeds();
    sandbox.instr(&["analyze", "--symbol-order", "order"]).succeeds();
    let order = String::from_utf8(sandbox.read("order")).unwrap();
    assert_eq!(sandbox.instr(&["analyze", "--symbol-order", "-"]).succeeds().stdout, order);
    sandbox.compile(SERIAL, "ordered", &[&flags[..], &["-Wl,--symbol-ordering-file=order,--fatal-warnings"]].concat());
    let listing = sandbox.tool("nm").args(["-n", "--format=just-symbols", "ordered"]).succeeds().stdout;
    let ours =
        |text: &str| Vec::from_iter(text.lines().filter(|it| ["main", "fill", "work"].contains(it)).map(String::from));
    assert!(
        order.starts_with("fill\n") && ours(&order).len() == 3 && ours(&listing) == ours(&order),
        "{order}\n{listing}"
    );
}

fn the_manuals_rule_runs_and_a_broken_one_prints_nothing(sandbox: &Sandbox) {
    sandbox.compile_and_rewrite(SERIAL, &["-g"]);
    sandbox.program("app.inst").arg("30").succeeds();
    exactly::<0>(sandbox.findings(&[]));
    let manual = std::fs::read_to_string(repository().join("docs/rules.md")).unwrap();
    sandbox.write("site.rhai", manual.split("```rhai").nth(1).and_then(|rest| rest.split("```").next()).unwrap());
    let [finding] = exactly(sandbox.findings(&["--rules", "site.rhai"]));
    assert_eq!((&*finding.rule, &*finding.function), ("hot-spot", "work"));
    let table = sandbox.instr(&["analyze", "--rules", "site.rhai", "--format", "csv"]).succeeds().stdout;
    assert!(
        table.starts_with("rule,function,location,saving_ns,") && table.contains("\nhot-spot,work,work.h:"),
        "{table}"
    );
    sandbox.write("broken.rhai", "\n\nrun.function.len()");
    let outcome = sandbox.instr(&["analyze", "--rules", "site.rhai", "--rules", "broken.rhai"]).run().expect_status(1);
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("broken.rhai:3: "), "{outcome}");
}
