//! Filters as their users see them: text in, verdicts and messages out.

mod plain;
mod properties;
mod score_p;
mod signatures;
mod tau;

use instr_filters::{Candidate, Filter, Name};

fn load(text: &str) -> Filter {
    let mut filter = Filter::default();
    filter.add_file("f", text.as_bytes()).unwrap_or_else(|error| panic!("{error}"));
    filter
}

fn refusal(text: &str) -> String {
    Filter::default().add_file("f", text.as_bytes()).expect_err(text).to_string()
}

/// `function` is `[symbol=>]readable[ in file]`.
fn measures(filter: &Filter, function: &str) -> bool {
    let (name, file) = function.split_once(" in ").map_or((function, None), |(name, file)| (name, Some(file)));
    let (symbol, readable) = name.split_once("=>").unwrap_or((name, name));
    filter.matcher().measures(&Candidate { names: &[Name { symbol, readable }], file })
}

#[track_caller]
fn check(filter: &Filter, measured: &[&str], filtered: &[&str]) {
    for function in measured {
        assert!(measures(filter, function), "{function} should be measured");
    }
    for function in filtered {
        assert!(!measures(filter, function), "{function} should be filtered");
    }
}

fn excluding(pattern: &str) -> Filter {
    let mut filter = Filter::default();
    filter.exclude(pattern);
    filter
}
