#ifndef WEFT_TESTS_GUEST_AS_O2IB_H
#define WEFT_TESTS_GUEST_AS_O2IB_H

#include <weft/weft.h>

/* For the engines made from now on. */
void choose_exposure(enum weft_exposure exposure);

#endif
