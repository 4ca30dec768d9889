/* Training from C. docs/fortran.md shows it at work. */
#include <fulmen/c_api/calls.h>
