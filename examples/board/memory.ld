/* A program that needs more than this does not link. */
MEMORY {
  flash (rx) : ORIGIN = 0x00000000, LENGTH = 64K
  ram (rw) : ORIGIN = 0x20000000, LENGTH = 32K
}

ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text* .rodata* .ARM.exidx*) . = ALIGN(8); } > flash
  .data : { data_start = .; *(.data*) . = ALIGN(8); data_end = .; } > ram AT > flash
  .bss : { zeros_start = .; *(.bss* COMMON) . = ALIGN(8); zeros_end = .; end = .; } > ram
  data_in_flash = LOADADDR(.data);
  stack_top = ORIGIN(ram) + LENGTH(ram);
}
