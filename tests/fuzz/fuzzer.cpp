// libFuzzer's way into one of the functions of this folder, which the build names.

#ifdef FULMEN_FUZZER

#include <cstddef>

#include FULMEN_FUZZER_HEADER

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  fuzz::FULMEN_FUZZER({data, size});
  return 0;
}

#endif
