//! A whole emulated aarch64 machine with Debian's kernel. Each instruction takes one nanosecond of its time.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::{Arch, Sandbox, cross};

/// Where the machine has them, and where Debian's packages do.
const C_LIBRARY: [&str; 2] = ["lib/ld-linux-aarch64.so.1", "lib/aarch64-linux-gnu/libc.so.6"];

impl Sandbox {
    /// Runs a command, whose programs start with `/`, and copies the profile into the sandbox. Returns what it printed.
    ///
    /// `processor` has options of QEMU's `-cpu`, and `settings` are the kernel's, or variables of the environment.
    #[track_caller]
    pub fn boot(&self, processor: &str, settings: &str, command: &[&str]) -> String {
        self.compile_with(&Arch::Aarch64.tool("gcc"), "aarch64/init.c", "init", &["-O2", "-static"]);
        for file in C_LIBRARY {
            self.tool("install").args(["-D", &Arch::Aarch64.installed(file), file]).succeeds();
        }
        let programs = command.iter().filter_map(|word| word.strip_prefix('/'));
        let pack = "find init lib \"$@\" | cpio --create --format=newc >root.cpio";
        self.tool("sh").args(["-c", pack, "sh"]).args(programs).succeeds();

        let machine = "-M virt -m 256 -icount shift=0,sleep=off -nic none -nographic -no-reboot -initrd root.cpio";
        let settings = format!("quiet panic=-1 {settings} -- {}", command.join(" "));
        let emulator = self.tool("qemu-system-aarch64").args(machine.split(' ')).time_limit(Duration::from_secs(300));
        let emulator = emulator.args(["-cpu", processor, "-append", &settings, "-kernel"]).arg(cross::fetch("kernel"));
        let console = emulator.succeeds().stdout;
        let Some((printed, files)) = console.split_once("status 0").filter(|_| !console.contains("instr: ")) else {
            panic!("{console}");
        };
        self.unpack(files);
        printed.to_owned()
    }

    /// Writes the files that `fixtures/aarch64/init.c` printed.
    fn unpack(&self, console: &str) {
        let mut file = None;
        for line in console.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["@", size, name] => {
                    fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
                    file.insert(File::create(self.path(name)).unwrap()).set_len(size.parse().unwrap()).unwrap();
                }
                ["=", offset, digits] => {
                    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
                    let bytes: Vec<u8> = (0..digits.len()).step_by(2).map(byte).collect();
                    file.as_ref().unwrap().write_all_at(&bytes, offset.parse().unwrap()).unwrap();
                }
                _ => {}
            }
        }
    }
}
