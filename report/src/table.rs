//! Aligned columns that fit a terminal by dropping the optional ones and then shortening names.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::text::{printable, shorten};

const GAP: usize = 2;
/// Optional columns give way until names have this much room.
const READABLE_NAME_WIDTH: usize = 36;
const NARROWEST_NAME_WIDTH: usize = 8;
/// On a terminal, text other than the name is shortened to this.
const WIDEST_TEXT: usize = 32;
/// In a pipe, a longer cell pushes the rest of its own row along rather than widening every row.
const WIDEST_PADDING: usize = 72;

/// The sentence under a table that was cut short, given its `rest`, such as `3 more functions`.
pub fn not_shown(rest: impl Display) -> String {
    format!("Not shown: {rest} (--top N, --all).")
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Name,
    Text,
}

/// A column's title and how it gives way.
#[derive(Clone)]
pub struct Column {
    title: Cow<'static, str>,
    kind: Kind,
    drop_order: Option<u8>,
}

impl Column {
    /// Aligned right, and never shortened.
    pub fn number(title: impl Into<Cow<'static, str>>) -> Self {
        Self { title: title.into(), kind: Kind::Number, drop_order: None }
    }

    /// The one column of function names, which takes the room that is left.
    pub fn name(title: &'static str) -> Self {
        Self { title: title.into(), kind: Kind::Name, drop_order: None }
    }

    /// Aligned left.
    pub fn text(title: &'static str) -> Self {
        Self { title: title.into(), kind: Kind::Text, drop_order: None }
    }

    /// Lets a narrow terminal drop the column, lowest `drop_order` first.
    pub fn optional(self, drop_order: u8) -> Self {
        Self { drop_order: Some(drop_order), ..self }
    }
}

struct Row {
    /// Goes before the name and is never shortened.
    indent: String,
    cells: Vec<String>,
}

/// A table. A column whose cells are all empty is left out.
pub struct Table {
    columns: Vec<Column>,
    rows: Vec<Row>,
}

impl Table {
    /// A table with no rows.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    /// Adds a row, with a cell for each column.
    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.push_indented(String::new(), cells);
    }

    pub(crate) fn push_indented(&mut self, indent: String, cells: impl IntoIterator<Item = String>) {
        self.rows.push(Row { indent, cells: cells.into_iter().map(|cell| printable(&cell).into_owned()).collect() });
    }

    /// Writes the table within `width` columns, or whole when there is no limit.
    pub fn write(&self, out: &mut dyn Write, width: Option<usize>) -> io::Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let natural = self.natural_widths();
        let widths = match width {
            Some(width) => self.fit(natural, width),
            None => natural.into_iter().map(|width| width.min(WIDEST_PADDING)).collect(),
        };
        let titles = Row {
            indent: String::new(),
            cells: self.columns.iter().map(|column| printable(&column.title).into()).collect(),
        };
        let mut line = String::new();
        for row in [&titles].into_iter().chain(&self.rows) {
            line.clear();
            for ((column, cell), room) in
                self.columns.iter().zip(&row.cells).zip(&widths).filter(|(_, room)| **room > 0)
            {
                let indent = if column.kind == Kind::Name { &row.indent[..] } else { "" };
                let room = room.saturating_sub(indent.width());
                let cell = if width.is_some() { shorten(cell, room.max(NARROWEST_NAME_WIDTH)) } else { cell.into() };
                let padding = room.saturating_sub(cell.width());
                let before = if column.kind == Kind::Number { padding } else { 0 };
                line.extend(std::iter::repeat_n(' ', before));
                line.extend([indent, &cell]);
                line.extend(std::iter::repeat_n(' ', padding - before + GAP));
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    fn natural_widths(&self) -> Vec<usize> {
        let natural = |(index, column): (usize, &Column)| {
            let indent = |row: &Row| if column.kind == Kind::Name { row.indent.width() } else { 0 };
            match self.rows.iter().map(|row| indent(row) + row.cells[index].width()).max() {
                Some(widest @ 1..) => widest.max(column.title.width()),
                _ => 0,
            }
        };
        self.columns.iter().enumerate().map(natural).collect()
    }

    /// The width of each column; 0 for one that is dropped.
    fn fit(&self, mut widths: Vec<usize>, available: usize) -> Vec<usize> {
        let indices = || 0..self.columns.len();
        let of_kind = |kind| indices().filter(move |&index| self.columns[index].kind == kind);
        of_kind(Kind::Text).for_each(|index| widths[index] = widths[index].min(WIDEST_TEXT));
        let Some(name) = of_kind(Kind::Name).next() else { return widths };
        let room_for_names = |widths: &[usize]| {
            let others = indices().filter(|&index| index != name && widths[index] > 0);
            available.saturating_sub(others.map(|index| widths[index] + GAP).sum())
        };
        let deepest_indent = self.rows.iter().map(|row| row.indent.width()).max().unwrap_or(0);
        let wanted = widths[name].min(READABLE_NAME_WIDTH + deepest_indent / 2);
        let mut optional: Vec<_> =
            indices().filter_map(|index| Some((self.columns[index].drop_order?, index))).collect();
        optional.sort_unstable();
        for (_, index) in optional {
            if room_for_names(&widths) < wanted {
                widths[index] = 0;
            }
        }
        widths[name] = widths[name].min(room_for_names(&widths).max(NARROWEST_NAME_WIDTH));
        widths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(width: Option<usize>) -> String {
        let columns = [Column::number("calls"), Column::name("function"), Column::text("module").optional(0)];
        let mut table = Table::new(columns);
        table.push(["7".into(), "solve(std::vector<double>&)".into(), "libsolve.so".into()]);
        table.push(["1,000".into(), "漢\n".into(), "app".into()]);
        let mut out = Vec::new();
        table.write(&mut out, width).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn columns_align_by_display_width() {
        let expected = [
            "calls  function                     module",
            "    7  solve(std::vector<double>&)  libsolve.so",
            "1,000  漢\\n                         app",
        ];
        assert_eq!(render(None).lines().collect::<Vec<_>>(), expected);
        assert_eq!(render(Some(47)), render(None));
    }

    #[test]
    fn optional_columns_go_before_names_are_shortened() {
        assert_eq!(render(Some(40)).lines().nth(1), Some("    7  solve(std::vector<double>&)"));
        assert_eq!(render(Some(30)).lines().nth(1), Some("    7  solve(std::vector<…>&)"));
    }
}
