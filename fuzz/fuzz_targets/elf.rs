//! `instr list` and `instr rewrite`. The output is never run.

#![no_main]

use instr_rewriter::{Request, Selection, list, rewrite};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    instr_fuzz::mutate_fields(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = instr_fuzz::scratch();
    let (input, output) = (folder.join("in"), folder.join("out"));
    std::fs::write(&input, data).unwrap();
    if list(&input, &Selection::default(), None).is_ok() {
        let request = Request {
            input,
            output,
            selection: Selection::default(),
            libraries: vec![],
            debug_file: None,
            reproducible: false,
        };
        assert_eq!(rewrite(&request, &|_| {}).is_ok(), request.output.exists());
    }
});
