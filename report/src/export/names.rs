//! Function names in the form that a format can carry.

use std::collections::HashMap;

use instr_profile::{Function, FunctionId};

use crate::OTHER_PATHS;
use crate::text::printable;

/// The name of the frame above all others, in formats that need one.
pub(crate) const ROOT: &str = "(all)";

/// One name for each function, with no control character and no two alike.
pub(crate) struct Names(Vec<String>);

impl Names {
    /// `escape` replaces what has a meaning in the format. Static functions and the variants of a constructor share
    /// names, and would merge in a viewer, so these get their module and address.
    pub fn new(functions: &[Function], escape: impl Fn(&str) -> String) -> Self {
        let fit = |name: &str| escape(&printable(name));
        let plain: Vec<_> = functions.iter().map(|function| fit(&function.name)).collect();
        let mut uses: HashMap<&str, usize> = HashMap::new();
        plain.iter().for_each(|name| *uses.entry(name).or_default() += 1);
        let distinct = |(function, name): (&Function, &String)| match function.address {
            Some(address) if uses[&name[..]] > 1 => format!("{name} [{}+{address:#x}]", fit(&function.module)),
            _ => name.clone(),
        };
        Self(functions.iter().zip(&plain).map(distinct).collect())
    }

    pub fn get(&self, function: Option<FunctionId>) -> &str {
        function.map_or(OTHER_PATHS, |id| &self.0[id.0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_clash_get_an_address() {
        let function = |(name, address): (&str, _)| Function {
            name: name.into(),
            module: "app".into(),
            address,
            ..Function::default()
        };
        let functions = [("a;b", Some(16)), ("a:b", Some(32)), ("a:b", None), ("c\n", Some(48))].map(function);
        let names = Names::new(&functions, |name| name.replace(';', ":"));
        assert_eq!(names.0, ["a:b [app+0x10]", "a:b [app+0x20]", "a:b", "c\\n"]);
    }
}
