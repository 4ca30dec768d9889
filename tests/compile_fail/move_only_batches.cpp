// expect-error: fulmen: these batches cannot be copied
#include "support/mistakes.hpp"

#ifdef CORRECTED
using Batch = std::shared_ptr<int>;
#else
using Batch = std::unique_ptr<int>;
#endif

struct Model : support::Weighted {
  void test_step(const Batch&) {}
};

void use(Model& model, std::vector<Batch>& data) { fulmen::Trainer<>{}.test(model, data); }
