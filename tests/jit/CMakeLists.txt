bks_unit_test(test_regions test_regions.c)
