//! Finds the memory that a call's arguments describe, for advice on communication.

use super::super::buffers::Buffer;
use super::Observer;
use super::library::Question;
use super::shapes::Elements;
use super::table::{Role, Signature};
use crate::image::gates::Call;
use crate::layout::trace::{Operation, call};

/// The indices of the arguments that give a buffer's address and its type.
type Arguments = [usize; 2];

impl super::Shared {
    /// The bits of [`call`] that say what a call, which is yet to be made, will tell the program in a status.
    /// `binding` is the Fortran call that it is made for, whose arguments are in the same order.
    pub fn status_bits(&self, signature: &Signature, call: &Call, binding: Option<&Call>) -> u64 {
        let argument = |role| signature.place(role).map(|index| call.argument(index));
        let (Some(status), Some(library)) = (argument(Role::Status), self.library()) else { return 0 };
        let is_any = |role| argument(role).is_some_and(|wanted| (wanted as i32) < 0);
        let in_fortran = binding.zip(signature.place(Role::Status)).map(|(call, index)| call.argument(index));
        match () {
            () if in_fortran.is_some() && library.fortran_status_ignore.contains(&in_fortran) => 0,
            () if status == library.abi.status_ignore => 0,
            () if is_any(Role::Source) || is_any(Role::SourceTag) => call::STATUS | call::WILDCARD,
            () => call::STATUS,
        }
    }
}

impl Observer<'_> {
    pub(super) fn send_buffer(&self, bytes: u64) -> Option<Buffer> {
        self.buffer([0, self.signature.place(Role::Type)?], false, || Some(bytes))
    }

    /// All the room that the message may fill. The address, the count and the type come in a row.
    pub(super) fn receive_buffer(&self) -> Option<Buffer> {
        let datatype = self.signature.place(Role::ReceiveType).or(self.signature.place(Role::Type))?;
        self.buffer([datatype - 2, datatype], true, || self.room())
    }

    /// What it sends and what it receives. Those with a count for each rank have neither.
    pub(super) fn collective_buffers(&self, operation: Operation, sent: u64) -> [Option<Buffer>; 2] {
        use Operation::*;
        let [sending, receiving]: [Arguments; 2] = match operation {
            Broadcast => [[0, 2]; 2],
            Reduce | Allreduce | Scan | Exscan => [[0, 3], [1, 3]],
            Gather | Scatter | Allgather | Alltoall => [[0, 2], [3, 5]],
            _ => return [None; 2],
        };
        [self.buffer(sending, false, || Some(sent)), self.buffer(receiving, true, || self.filled(operation))]
    }

    /// A trace follows one transfer for each request, so it cannot tell when `MPI_Isendrecv` is done with its two.
    fn buffer(
        &self,
        [address, datatype]: Arguments,
        is_incoming: bool,
        bytes: impl Fn() -> Option<u64>,
    ) -> Option<Buffer> {
        let (address, datatype) = (self.call.argument(address), self.library.handle(self.call.argument(datatype)));
        if !self.thread.records_buffers() || address == self.library.abi.in_place || self.signature.starts_exchange() {
            return None;
        }
        let bytes = Some(bytes()? as usize).filter(|&bytes| bytes > 0)?;
        let size = self.library.bytes(1, datatype) as usize;
        let [_, step] = self.library.bounds(Question::Extent, datatype);
        let [first_byte, length] = self.library.bounds(Question::TrueExtent, datatype);
        let count = bytes.checked_div(size)?;
        let others = count.checked_sub(1)?.checked_mul(usize::try_from(step).ok()?)?;
        let span = others.checked_add(usize::try_from(length).ok()?).filter(|&span| span >= bytes)?;
        let (address, site) = (address.wrapping_add_signed(first_byte), self.thread.parallel.calls.open.site);
        let shape = self.shared.shapes.of(Elements { datatype, count, bytes, first_byte, span }, site, self.library);
        Some(Buffer { address, span, shape, is_incoming, site })
    }
}
