//! Tells from a file's first bytes whether it is a program or library for a supported machine.

use std::path::Path;

use instr_runtime::Machine;
use object::elf;

use super::InputError;

/// Wrappers are short; the rest of a self-extracting script is its payload.
const SCRIPT_BYTES_READ: usize = 64 << 10;

/// The machine of a 64-bit little-endian program or library, or what the file is instead.
pub(super) fn machine(bytes: &[u8], path: &Path) -> Result<Machine, InputError> {
    if !bytes.starts_with(&elf::ELFMAG) {
        return Err(other_format(bytes, path));
    }
    let Some(&[_, _, _, _, class, order, .., kind_0, kind_1, machine_0, machine_1]) = bytes.first_chunk::<20>() else {
        return Err(InputError::Truncated("ELF header"));
    };
    match (class, order) {
        (elf::ELFCLASS32, _) => return Err(InputError::ThirtyTwoBit),
        (elf::ELFCLASS64, elf::ELFDATA2LSB) => {}
        (elf::ELFCLASS64, elf::ELFDATA2MSB) => {
            return Err(InputError::BigEndian(architecture_name(u16::from_be_bytes([machine_0, machine_1]))));
        }
        _ => return Err(InputError::Corrupt("ELF header")),
    }
    let machine = match u16::from_le_bytes([machine_0, machine_1]) {
        elf::EM_X86_64 => Machine::X86_64,
        elf::EM_AARCH64 => Machine::Aarch64,
        other => return Err(InputError::OtherArchitecture(architecture_name(other))),
    };
    match u16::from_le_bytes([kind_0, kind_1]) {
        elf::ET_EXEC | elf::ET_DYN => Ok(machine),
        elf::ET_REL => Err(InputError::ObjectFile),
        elf::ET_CORE => Err(InputError::CoreDump),
        _ => Err(InputError::Corrupt("ELF file type")),
    }
}

fn architecture_name(machine: u16) -> String {
    let name = match machine {
        elf::EM_386 => "i386",
        elf::EM_AARCH64 => "aarch64",
        elf::EM_ALPHA => "Alpha",
        elf::EM_AMDGPU => "AMD GPU",
        elf::EM_ARM => "32-bit Arm",
        elf::EM_BPF => "BPF",
        elf::EM_CUDA => "NVIDIA CUDA",
        elf::EM_IA_64 => "Itanium",
        elf::EM_LOONGARCH => "LoongArch",
        elf::EM_MIPS => "MIPS",
        elf::EM_PPC | elf::EM_PPC64 => "PowerPC",
        elf::EM_RISCV => "RISC-V",
        elf::EM_S390 => "IBM Z (s390x)",
        elf::EM_SPARC | elf::EM_SPARCV9 => "SPARC",
        other => return format!("ELF machine {other}"),
    };
    name.to_owned()
}

fn other_format(bytes: &[u8], path: &Path) -> InputError {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SCRIPT_BYTES_READ)]);
    if bytes.is_empty() {
        InputError::Empty
    } else if text.starts_with("!<arch>\n") || text.starts_with("!<thin>\n") {
        InputError::Archive
    } else if let Some(script) = text.strip_prefix("#!") {
        InputError::Script { interpreter: interpreter(script), program: wrapped_program(script, path) }
    } else if ["/* GNU ld script", "INPUT(", "INPUT (", "GROUP(", "GROUP ("].iter().any(|start| text.starts_with(start))
    {
        InputError::LinkerScript
    } else {
        InputError::NotElf
    }
}

fn interpreter(script: &str) -> String {
    command(script.lines().next().unwrap_or_default()).unwrap_or_else(|| "an unnamed interpreter".to_owned())
}

fn wrapped_program(script: &str, path: &Path) -> Option<String> {
    if script.contains("temporary wrapper script for .libs/") {
        return Some(path.with_file_name(".libs").join(path.file_name()?).display().to_string());
    }
    if !interpreter(script).ends_with("sh") {
        return None;
    }
    let passes_arguments = |line: &&str| line.contains("$@") || line.contains("$*");
    let commands = script.lines().rev().filter(|line| !line.trim_start().starts_with('#'));
    let program = commands.filter(passes_arguments).find_map(|line| {
        let (before, arguments) = line.split_once("exec ")?;
        let starts_command = before.chars().next_back().is_none_or(|last| last.is_whitespace() || last == ';');
        command(arguments).filter(|program| starts_command && !program.starts_with("$@"))
    })?;
    Some(match program.strip_prefix("$0") {
        Some(suffix) => format!("{}{suffix}", path.display()),
        None => program,
    })
}

/// The program that a command line runs, past `env`, options, assignments and redirections.
fn command(line: &str) -> Option<String> {
    const LONGEST_SHOWN: usize = 200;
    let mut words = line.split_whitespace();
    while let Some(mut word) = words.next() {
        if word == "-a" {
            words.next();
        } else if !(word == "env" || word.ends_with("/env") || word.starts_with('-') || word.contains(['=', '<', '>']))
        {
            let mut program = word.to_owned();
            // A substitution such as `$(dirname $0)/app` spans several words.
            while program.len() < LONGEST_SHOWN
                && (program.matches('(').count() > program.matches(')').count() || program.matches('`').count() == 1)
            {
                word = words.next()?;
                program = format!("{program} {word}");
            }
            let shown = |letter: &char| !letter.is_control() && !matches!(letter, '"' | '\'');
            return Some(program.chars().filter(shown).take(LONGEST_SHOWN).collect());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        machine(bytes, Path::new("build/app")).unwrap_err().to_string()
    }

    fn header(class: u8, order: u8, kind: u16, machine: u16) -> Vec<u8> {
        [&elf::ELFMAG[..], &[class, order], &[0; 10], &kind.to_le_bytes(), &machine.to_le_bytes()].concat()
    }

    #[test]
    fn other_files_are_named_for_what_they_are() {
        let cases: [(&[u8], &str); 10] = [
            (b"", "empty"),
            (b"hello", "not an ELF file"),
            (b"\x7fELF\x02", "truncated"),
            (b"!<arch>\nmember", "static archive"),
            (b"/* GNU ld script */", "linker script"),
            (&header(1, 1, elf::ET_EXEC, elf::EM_386), "32-bit"),
            (&header(2, 2, elf::ET_EXEC, elf::EM_S390.swap_bytes()), "big-endian ELF file for IBM Z"),
            (&header(2, 1, elf::ET_DYN, elf::EM_RISCV), "RISC-V"),
            (&header(2, 1, elf::ET_REL, elf::EM_X86_64), "object file"),
            (&header(2, 1, elf::ET_CORE, elf::EM_AARCH64), "core dump"),
        ];
        for (bytes, expected) in cases {
            assert!(refusal(bytes).contains(expected), "{expected}: {}", refusal(bytes));
        }
    }

    #[test]
    fn a_script_points_to_the_program_that_it_wraps() {
        let cases = [
            ("#!/bin/sh\nexec 2>&1\nexec env A=1 /opt/app.bin \"$@\"\n# exec other\n", "it starts /opt/app.bin,"),
            ("#!/bin/bash\nexec -a app \"$(dirname \"$0\")/real\" \"$@\"\n", "it starts $(dirname $0)/real,"),
            ("#! /bin/sh\n# app - temporary wrapper script for .libs/app\n", "it starts build/.libs/app,"),
            ("#!/bin/sh -e\nexec $0.bin \"$@\"\n", "it starts build/app.bin,"),
            ("#!/usr/bin/env python3\nprint(1)\n", "run by python3, not an ELF program; rewrite the program that"),
        ];
        for (script, expected) in cases {
            assert!(refusal(script.as_bytes()).contains(expected), "{}", refusal(script.as_bytes()));
        }
    }
}
