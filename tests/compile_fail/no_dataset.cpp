// expect-error: fulmen: this is no dataset
#include <cstddef>

#include <fulmen/data/data_loader.hpp>

struct Numbers {
  std::size_t size() const { return 10; }
#ifdef CORRECTED
  std::size_t get(std::size_t index) const { return index; }
#else
  std::size_t get_item(std::size_t index) const { return index; }
#endif
};

auto first_batch() { return *fulmen::DataLoader{Numbers{}}.begin(); }
