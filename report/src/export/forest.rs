//! Walks a call tree from the top. Nothing recurses, since a tree can be thousands of calls deep.

use std::collections::BTreeMap;
use std::io;

use instr_profile::{CallPath, FunctionId};

/// Call paths, and the way from each to its children.
pub(crate) struct Forest<'a> {
    pub paths: &'a [CallPath],
    /// The children of each path, and last the roots.
    children: Vec<Vec<usize>>,
}

impl<'a> Forest<'a> {
    pub fn new(paths: &'a [CallPath]) -> Self {
        let mut children = vec![Vec::new(); paths.len() + 1];
        for (index, path) in paths.iter().enumerate() {
            children[path.parent.unwrap_or(paths.len())].push(index);
        }
        Self { paths, children }
    }

    /// The children of `None` are the roots.
    pub fn children(&self, parent: Option<usize>) -> &[usize] {
        &self.children[parent.unwrap_or(self.paths.len())]
    }

    /// Each path and its depth, a parent directly before its subtree.
    pub fn preorder(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut pending: Vec<_> = self.children(None).iter().rev().map(|&root| (root, 0)).collect();
        std::iter::from_fn(move || {
            let (index, depth) = pending.pop()?;
            pending.extend(self.children(Some(index)).iter().rev().map(|&child| (child, depth + 1)));
            Some((index, depth))
        })
    }

    /// Visits each path in preorder, with the names from its root down joined by `separator`.
    pub fn each_spelled<'n>(
        &self,
        name: impl Fn(Option<FunctionId>) -> &'n str,
        separator: &str,
        mut visit: impl FnMut(usize, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut spelled, mut ends) = (String::new(), Vec::new());
        self.preorder().try_for_each(|(index, depth)| {
            ends.truncate(depth);
            spelled.truncate(ends.last().copied().unwrap_or(0));
            spelled.extend([if depth == 0 { "" } else { separator }, name(self.paths[index].function)]);
            ends.push(spelled.len());
            visit(index, &spelled)
        })
    }

    /// The call graph, ordered by caller. Roots have no edge.
    pub fn edges(&self) -> BTreeMap<(Option<FunctionId>, Option<FunctionId>), CallPath> {
        let mut edges: BTreeMap<_, CallPath> = BTreeMap::new();
        for path in self.paths {
            if let Some(parent) = path.parent {
                let edge = edges.entry((self.paths[parent].function, path.function)).or_default();
                edge.cost += path.cost;
                edge.amounts += &path.amounts;
            }
        }
        edges
    }
}
