	.include "macros.s"

	link driver_read, driver_wait, 40
	link driver_wait, driver_sleep

// The test sets r7 to schedule().
	enter driver_sleep
	mov b6 = r7
	call b6
	leave driver_sleep

	.align 4096
	link driver_init, driver_wait
