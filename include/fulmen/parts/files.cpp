// The compiled part of <fulmen/files.hpp>. Without its libraries it is empty.

#include <fulmen/base/requirements.hpp>

#if __has_include(<arrow/csv/parser.h>)
// NOLINTBEGIN(bugprone-suspicious-include)
#include <fulmen/formats/csv/table.cpp>
#include <fulmen/formats/numpy/arrays.cpp>
// NOLINTEND(bugprone-suspicious-include)
#endif
