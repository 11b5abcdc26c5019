#include "tests/driver/mock/mock.h"

/* Linked into each user of the mock, so that the linker does not drop the library as unused. */
__attribute__((constructor)) static void use_mock(void)
{
	mock_reset();
}
