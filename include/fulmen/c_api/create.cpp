#include <fulmen/c_api/ready_made.hpp>

int fulmen_create(const char* config, fulmen_trainer** trainer) {
  return fulmen::detail::create_hosted(trainer,
                                       [&] { return fulmen::detail::ready_made_run(config, fulmen::Compiled{}); });
}
