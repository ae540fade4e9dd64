//! The loader's dynamic string tokens: `$ORIGIN`, `$LIB` and `$PLATFORM`, each also in braces.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

pub const ORIGIN: &str = "ORIGIN";
pub const LIB: &str = "LIB";
pub const PLATFORM: &str = "PLATFORM";

/// `text` with the listed tokens replaced by their values, and anything else as it was.
pub fn expand(text: &OsStr, values: &[(&str, &OsStr)]) -> OsString {
    let mut pieces = text.as_bytes().split(|&byte| byte == b'$');
    let mut expanded = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let token = values.iter().find_map(|(name, value)| Some((value.as_bytes(), after_token(piece, name)?)));
        let (value, rest) = token.unwrap_or((b"$", piece));
        expanded.extend_from_slice(value);
        expanded.extend_from_slice(rest);
    }
    OsString::from_vec(expanded)
}

pub fn contains(text: &OsStr, name: &str) -> bool {
    text.as_bytes().split(|&byte| byte == b'$').skip(1).any(|piece| after_token(piece, name).is_some())
}

pub fn contains_any(text: &OsStr) -> bool {
    [ORIGIN, LIB, PLATFORM].iter().any(|name| contains(text, name))
}

/// The folders of a search path. An empty one means the current folder, but an empty path has none.
pub fn folders<'a>(path: &'a OsStr, separators: &'a [u8]) -> impl Iterator<Item = &'a OsStr> {
    let folders = path.as_bytes().split(|byte| separators.contains(byte));
    folders.filter(move |_| !path.is_empty()).map(OsStr::from_bytes)
}

/// What follows the token, if `piece`, the text after a dollar sign, starts with it.
fn after_token<'a>(piece: &'a [u8], name: &str) -> Option<&'a [u8]> {
    if let Some(braced) = piece.strip_prefix(b"{") {
        return braced.strip_prefix(name.as_bytes())?.strip_prefix(b"}");
    }
    let rest = piece.strip_prefix(name.as_bytes())?;
    rest.first().is_none_or(|&next| !next.is_ascii_alphanumeric() && next != b'_').then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_known_tokens_expand() {
        let expand = |text: &str| expand(text.as_ref(), &[(ORIGIN, "/app".as_ref()), (LIB, "lib64".as_ref())]);
        assert_eq!(expand("$ORIGIN/../${LIB}x"), "/app/../lib64x");
        assert_eq!(expand("$ORIGINAL/$LIB_2/${ORIGIN/$PLATFORM/$"), "$ORIGINAL/$LIB_2/${ORIGIN/$PLATFORM/$");
    }

    #[test]
    fn an_empty_path_has_no_folders() {
        assert_eq!(folders("".as_ref(), b":").count(), 0);
        assert_eq!(folders("a:;b".as_ref(), b":;").collect::<Vec<_>>(), ["a", "", "b"]);
    }
}
