bks_unit_test(test_backtrace test_backtrace.c)
