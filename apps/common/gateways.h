/* OLD */
#include "common/loop.h"
#define gateway_main loop_main
