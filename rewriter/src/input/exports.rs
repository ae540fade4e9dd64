//! The names that a file offers to the loader.

use super::InputError;
use super::dynamic::Dynamic;
use super::elf::Elf;
use super::image::Image;

/// They are read as the loader reads them, so this also works for a file that cannot be rewritten.
pub fn exported_names(bytes: &[u8]) -> Result<impl Iterator<Item = &str>, InputError> {
    let file = Elf::parse(bytes)?;
    let image = Image::parse(&file)?;
    Ok(Dynamic::parse(&file, &image)?.symbols(&image).defined().map(|(_, name)| name))
}
