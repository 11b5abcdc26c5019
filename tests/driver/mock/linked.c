#include "tests/driver/mock/mock.h"

/* Part of each program that uses the mock: the linker drops a library that nothing names first. */
__attribute__((constructor)) static void use_mock(void)
{
	mock_reset();
}
