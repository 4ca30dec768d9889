#include <algorithm>
#include <cstddef>

#include <fulmen/tensor/recompute/captures.hpp>

namespace fulmen::detail {

// Without NDEBUG, RecordFunction::inputs() asserts a flag that a released LibTorch never sets. An explicit
// instantiation may name the private member behind it.
template <auto member>
struct RecordedInputs {
  friend c10::ArrayRef<const c10::IValue> inputs_of(const at::RecordFunction& call) { return call.*member; }
};

extern template struct RecordedInputs<&at::RecordFunction::inputs_>;

void Captures::use(const at::Tensor& tensor, bool changes) {
  Memory* memory = find(tensor, /*captured=*/true);
  if (memory == nullptr || !memory->captured || !changes) return;
  memory->changed = true;
  changes_history_ |= !tensor.is_leaf();
  before_.add(tensor);
}

std::vector<at::Tensor> Captures::only_read() const {
  std::vector<at::Tensor> read;
  for (const auto& [address, memory] : memory_) {
    at::Tensor tensor{memory.tensor.lock()};
    if (memory.captured && !memory.changed && tensor.defined() && !tensor.is_inference()) read.push_back(tensor);
  }
  return read;
}

bool Captures::is_within(const Captures& first) const {
  return std::ranges::all_of(memory_, [&](const auto& each) {
    return !each.second.captured || each.second.storage.expired() || first.memory_.contains(each.first);
  });
}

Captures*& Captures::innermost() {
  thread_local Captures* captures = nullptr;
  return captures;
}

Captures::Memory* Captures::find(const at::Tensor& tensor, bool captured) {
  if (!tensor.defined() || !tensor.has_storage()) return nullptr;
  const Memory first_sight{tensor.storage().getWeakStorageImpl(), decltype(Memory::tensor){tensor.getIntrusivePtr()},
                           captured};
  return &memory_.try_emplace(tensor.storage().unsafeGetStorageImpl(), first_sight).first->second;
}

void Captures::note_inputs(const at::RecordFunction& call) {
  const auto schema = call.operator_schema();
  if (!schema) return;
  open_call_ = &call;
  for (std::size_t i = 0; const c10::IValue& value : inputs_of(call)) {
    const c10::Argument& argument = schema->arguments().at(i++);
    // The norms do not declare that they change their statistics.
    const bool changes = (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
                         argument.name() == "running_mean" || argument.name() == "running_var";
    for_each_tensor(value, [&](const at::Tensor& tensor) { use(tensor, changes); });
    if (value.isGenerator() && value.toGenerator().defined()) before_.add(value.toGenerator());
  }
}

std::unique_ptr<at::ObserverContext> Captures::begin(const at::RecordFunction& call) {
  Captures* const all = innermost();
  const ScopedValue unwatched{innermost(), nullptr};  // a snapshot calls operations too
  for (Captures* each = all; each != nullptr; each = each->outer_) {
    try {
      if (each->open_call_ == nullptr) each->note_inputs(call);
    } catch (...) {
      each->failure_ = std::current_exception();  // LibTorch would swallow it
    }
  }
  return nullptr;
}

void Captures::end(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  for (Captures* each = innermost(); each != nullptr; each = each->outer_) {
    if (each->open_call_ != &call) continue;
    each->open_call_ = nullptr;
    for (const c10::IValue& value : call.outputs())
      for_each_tensor(value, [&](const at::Tensor& tensor) { each->find(tensor, /*captured=*/false); });
  }
}

}  // namespace fulmen::detail
