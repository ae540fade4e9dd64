//! Reads `presets.txt`, whose first lines explain its form.

const TABLE: &str = include_str!("presets.txt");

/// A line of the table.
#[derive(Clone, Copy)]
pub struct Entry {
    /// The models that it holds for, separated by spaces.
    models: &'static str,
    pub name: &'static str,
    pub definition: &'static str,
    pub note: Option<&'static str>,
}

impl Entry {
    pub fn is_group(&self) -> bool {
        self.definition.contains(',')
    }

    /// The weight and the name of each term of a sum such as `A + 2*B - C`.
    pub fn terms(&self) -> impl Iterator<Item = (i64, &'static str)> {
        let signs = ["+"].into_iter().chain(self.definition.split(' ').skip(1).step_by(2));
        signs.zip(self.definition.split(' ').step_by(2)).map(|(sign, term)| {
            let (weight, name) = term.split_once('*').unwrap_or(("1", term));
            let weight = weight.parse().unwrap_or(0);
            (if sign == "-" { -weight } else { weight }, name)
        })
    }
}

/// The entries of all models.
pub fn entries() -> impl Iterator<Item = Entry> {
    let mut models = "";
    TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(move |line| {
        if let Some(heading) = line.strip_prefix('[') {
            models = heading.trim_end_matches(']');
        }
        let (name, rest) = line.split_once('=')?;
        let (definition, note) = rest.split_once(';').map_or((rest, None), |(left, note)| (left, Some(note.trim())));
        Some(Entry { models, name: name.trim(), definition: definition.trim(), note })
    })
}

/// The entries that hold for a model.
pub fn entries_of(model: Option<&str>) -> impl Iterator<Item = Entry> {
    entries().filter(move |entry| entry.models.split(' ').any(|listed| listed == "any" || Some(listed) == model))
}

pub fn find(model: Option<&str>, name: &str) -> Option<Entry> {
    entries_of(model).find(|entry| entry.name.eq_ignore_ascii_case(name))
}
