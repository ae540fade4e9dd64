/* Data first: the rewriter appends the functions' copies to the code, in the same segment. */
PHDRS { data PT_LOAD FLAGS(6); code PT_LOAD FLAGS(5); }
SECTIONS {
  . = 0;
  .data : {
    instr_image = .;
    KEEP(*(.data.descriptor))
    *(.data .data.* .got .got.* .bss .bss.*)
    . = ALIGN(CONSTANT(MAXPAGESIZE));
    instr_attachment = .;
    . += CONSTANT(MAXPAGESIZE);
  } :data
  .text : { *(.text.hooks) *(.text .text.*) } :code
  .rodata : { *(.rodata .rodata.* .gcc_except_table .gcc_except_table.*) } :code
  .rela.dyn : { instr_relocations = .; *(.rela.*) instr_relocations_end = .; } :code
  .eh_frame : { *(.eh_frame) } :code
  /DISCARD/ : { *(.dynsym .dynstr .dynamic .hash .gnu.hash .interp .comment .note.*) }
}
