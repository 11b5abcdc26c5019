#ifndef WEFT_TESTS_GUEST_AS_O2IB_H
#define WEFT_TESTS_GUEST_AS_O2IB_H

#include <weft/weft.h>

/* Set the exposure mode of the engines that are created from now on. */
void choose_exposure(enum weft_exposure exposure);

#endif
