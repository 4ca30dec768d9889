/* What a Cortex-M4 does between its reset and main. Output and the exit status go to the emulator, by semihosting. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

extern char data_in_flash[], data_start[], data_end[], zeros_start[], zeros_end[], stack_top[];

int main(void);
void initialise_monitor_handles(void);

void reset(void) {
  *(volatile uint32_t*)0xE000ED88 |= 0xFu << 20; /* turns the floating-point unit on */
  __asm__ volatile("dsb; isb");
  memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
  memset(zeros_start, 0, (size_t)(zeros_end - zeros_start));
  initialise_monitor_handles();
  _Exit(main());
}

static void fault(void) { _Exit(1); }

__attribute__((section(".vectors"), used)) static const struct {
  char* stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
