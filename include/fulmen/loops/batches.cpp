#include <fulmen/loops/batches.hpp>

namespace fulmen::detail {

void refuse_empty_data(std::string_view noun) {
  misconfigured(
      "[Trainer] the {} data has 0 batches. Pass data that has some; if the loader has drop_last, its "
      "batch_size must not exceed its rows.",
      noun);
}

}  // namespace fulmen::detail
