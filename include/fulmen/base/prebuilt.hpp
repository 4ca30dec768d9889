#pragma once

// FULMEN_DETAIL_PREBUILT stands in place of `inline` on functions that need no template and bring much code with them.
// With FULMEN_PREBUILT a program does not compile them, or what only they call, and links the prebuilt library instead.
// That is what `gnu_inline` means, so each function stays in one piece, and both kinds of file can share a program.
// It does not serve for constructors and destructors, of which Clang would leave variants out.

#ifdef FULMEN_DETAIL_BUILDING_PREBUILT
#define FULMEN_DETAIL_PREBUILT __attribute__((used)) inline
#elif !defined(FULMEN_PREBUILT)
#define FULMEN_DETAIL_PREBUILT inline
#elif defined(__clang__)
// The warning is about a meaning that Clang had before version 10.
#define FULMEN_DETAIL_PREBUILT                                                                             \
  _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Wgnu-inline-cpp-without-extern\"") \
      __attribute__((gnu_inline, noinline)) inline _Pragma("clang diagnostic pop")
#else
#define FULMEN_DETAIL_PREBUILT __attribute__((gnu_inline)) inline  // GCC refuses `noinline` beside it
#endif
