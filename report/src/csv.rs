//! CSV whose text stays text, on a terminal and in a spreadsheet.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use crate::text::printable;

/// Writes the header, also when there are no rows, and then the rows. Pass names and paths through [`text`].
pub fn write(
    out: &mut dyn Write,
    header: &[impl AsRef<str>],
    rows: impl IntoIterator<Item: Serialize>,
) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    writer.write_record(header.iter().map(AsRef::as_ref)).map_err(keep_kind)?;
    rows.into_iter().try_for_each(|row| writer.serialize(row)).map_err(keep_kind)?;
    writer.flush()
}

/// Writes a structure as one row, under the names of its fields.
pub fn write_one(out: &mut dyn Write, row: &impl Serialize) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.serialize(row).map_err(keep_kind)?;
    writer.flush()
}

/// A cell that no spreadsheet takes for a formula.
pub fn text(cell: &str) -> Cow<'_, str> {
    let cell = printable(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}").into() } else { cell }
}

/// The crate's own conversion hides the kind, by which callers recognise a closed pipe.
fn keep_kind(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_quoted_and_never_formulas() {
        let mut out = Vec::new();
        let rows = ["=1+1", " @x", "f(a, \"b\")", "a\nb"].map(|name| (text(name), None::<u32>));
        write(&mut out, &["name", "line"], rows).unwrap();
        assert_eq!(str::from_utf8(&out).unwrap(), "name,line\n'=1+1,\n' @x,\n\"f(a, \"\"b\"\")\",\na\\nb,\n");
    }
}
