//! x86-64. Instructions are copied as bytes with their displacements fixed, never encoded anew.

mod decode;
mod encode;
mod indirect;
mod liveness;
mod probes;
mod switches;

use instr_runtime::Image;
use instr_runtime::layout::module::Watch;

use self::encode::Assembler;
use crate::{
    Body, Code, Draft, Entry, Isa, JumpForm, Kind, OutOfReach, Route, Scan, Site, Stub, Switch, Target, Via, Wrapper,
};

const RET: u8 = 0xc3;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

pub struct X86_64 {
    pub image: &'static Image,
}

impl X86_64 {
    fn on<'a>(&self, out: &'a mut Draft) -> Assembler<'a> {
        Assembler { out, image: self.image }
    }
}

impl Isa for X86_64 {
    fn image(&self) -> &'static Image {
        self.image
    }

    fn call_push(&self) -> u64 {
        8
    }

    fn instruction_alignment(&self) -> u32 {
        1
    }

    fn probes_use_scratch_registers(&self) -> bool {
        false
    }

    fn scan(&self, code: Code, done: &dyn Fn(&Scan) -> bool) -> Scan {
        decode::scan(code, done)
    }

    fn plt_slot(&self, entry: Code) -> Option<(u64, bool)> {
        decode::plt_slot(entry)
    }

    fn veneer_target(&self, _: Code) -> Option<u64> {
        None
    }

    fn main_function(&self, start: Code) -> Option<Via> {
        decode::main_function(start)
    }

    fn reads_flags_first(&self, code: Code) -> bool {
        liveness::reads_flags_first(code)
    }

    fn landing_mark(&self, code: Code) -> &'static [u8] {
        if code.bytes.starts_with(&ENDBR64) { &ENDBR64 } else { &[] }
    }

    fn jump_forms(&self) -> [JumpForm; 2] {
        [JumpForm { bytes: 2, reach: 125 }, JumpForm { bytes: 5, reach: i32::MAX as u64 - 5 }]
    }

    fn patch(&self, from: u64, to: u64, room: u64) -> Result<Vec<u8>, OutOfReach> {
        let mut jump = if room >= 5 { vec![0xe9, 0, 0, 0, 0] } else { vec![0xeb, 0] };
        let end = from + jump.len() as u64;
        self.link(&mut jump[1..], end, to).map(|()| jump)
    }

    fn entry_probe(&self, out: &mut Draft, entry: &Entry, code: Code) {
        let shortcut = entry.shortcut.map(|shortcut| (shortcut, code.address));
        if liveness::reads_flags_first(code) {
            self.on(out).entry_probe_keeping_flags(entry.function, shortcut);
        } else {
            self.on(out).entry_probe(
                (entry.function, Watch::Never),
                liveness::dead_register(code, entry.clobbers_scratch),
                shortcut,
            );
        }
    }

    fn resume_probe(&self, out: &mut Draft) {
        self.on(out).resume_probe();
    }

    fn site(&self, out: &mut Draft, body: &Body, site: &Site, route: Route, long: bool) {
        let mut code = self.on(out);
        let bytes = &body.code.bytes[site.offset as usize..site.end() as usize];
        let to = route.to.unwrap_or(Target::Original(site.target));
        match (site.kind, route.to) {
            (Kind::Call, _) | (Kind::CallSlot, Some(_)) => code.call(to),
            (Kind::Jump, _) | (Kind::JumpSlot, Some(_)) => code.jump(to, long),
            (Kind::Branch, _) => code.branch(bytes, site.operand_at.into(), to, long),
            (Kind::Reference | Kind::CallSlot | Kind::JumpSlot, _) => code.relocated(bytes, site.operand_at.into(), to),
            (Kind::JumpIndirect, _) => code.indirect_jump(body, site),
            (Kind::Return, _) => code.probed_return(bytes, body.returns_flags),
            (Kind::Undecodable, _) => code.jump(Target::Original(body.code.address + u64::from(site.offset)), true),
            (Kind::CallIndirect | Kind::Trap | Kind::Padding, _) => code.out.push(bytes),
        }
    }

    fn jump(&self, out: &mut Draft, to: Target) {
        self.on(out).jump(to, true);
    }

    fn padding(&self, out: &mut Draft, bytes: usize) {
        self.on(out).padding(bytes);
    }

    fn objection_to_jump(&self, body: &Body, site: &Site) -> Option<&'static str> {
        indirect::objection(body, site)
    }

    fn recognise_switch(&self, body: &Body, site: &Site) -> Option<Switch> {
        switches::recognise(body, site)
    }

    fn switch(&self, out: &mut Draft, body: &Body, switch: &Switch) {
        self.on(out).switch(body, switch);
    }

    fn stub(&self, stub: &Stub) -> Draft {
        let mut draft = Draft::default();
        self.on(&mut draft).stub(stub);
        draft
    }

    fn wrapper(&self, wrapper: Wrapper, next: Option<Target>) -> Draft {
        let mut draft = Draft::default();
        self.on(&mut draft).wrapper(wrapper, next);
        draft
    }

    fn branch_reach(&self) -> Option<u64> {
        None
    }

    fn veneer(&self, out: &mut Draft, to: Code) {
        self.jump(out, Target::Original(to.address));
    }

    fn link(&self, field: &mut [u8], from: u64, to: u64) -> Result<(), OutOfReach> {
        let distance = to.wrapping_sub(from) as i64;
        match field {
            [byte] => *byte = i8::try_from(distance).map_err(|_| OutOfReach)? as u8,
            _ => field.copy_from_slice(&i32::try_from(distance).map_err(|_| OutOfReach)?.to_le_bytes()),
        }
        Ok(())
    }
}
