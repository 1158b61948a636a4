// Implements the order of back ends, the fallback between them, and the use of tuning entries.
#include "planner.hpp"

#include "call_log.hpp"
#include "common/lru_cache.hpp"
#include "fork_safety.hpp"
#include "plugin_loader.hpp"

namespace gemm_core {
namespace {

void require_same(const char* what, const std::string& then, const std::string& now) {
  if (then != now) throw_unsupported(std::string("stale: ") + what + " " + then + ", not " + now);
}

// Plans the problem from one tuning entry, and throws if the entry is stale. The device and the
// libraries are compared first, because another build of a library may crash on these settings.
TunedChoice plan_entry(const Problem& problem, const TuningEntry& entry, void* stream) {
  const Strings& backends = platform_of(problem.memory).backends;
  const auto backend = std::find(backends.begin(), backends.end(), entry.backend);
  if (backend == backends.end()) throw_unsupported("there is no back end " + entry.backend);
  const TuningEnvironment environment = backend_environment(problem, *backend, stream);
  require_same("it was tuned on", entry.device, environment.device);
  require_same("it was tuned with", entry.libraries, environment.libraries);

  const std::string code = tunings().code(entry.code_name);
  if (code.empty() && !entry.code_name.empty())
    throw_unsupported("the file lacks its kernel's code");
  const gemm_core_solution solution{sizeof solution, entry.settings.c_str(),
                                    code.empty() ? nullptr : code.data(), code.size()};
  TunedChoice choice{&*backend, create_backend_plan(problem, *backend, &solution, stream), "", "",
                     true};
  choice.kernel = choice.backend_plan.kernel_name();
  // A library's own choice may differ from process to process.
  if (!entry.settings.empty()) require_same("its kernel was", entry.kernel, choice.kernel);
  return choice;
}

constexpr size_t kMaxPlans = 1024;

struct PlanCache : LruCache<std::string, const Plan> {
  PlanCache() : LruCache(kMaxPlans) {}
};

// Opens a ROCTx or NVTX range for its lifetime, if the user enabled markers.
class ProfilerRange {
 public:
  ProfilerRange(const PluginTable& table, const std::string& backend, const Problem& problem) {
    if (!markers_enabled() || !table.push_range) return;
    table.push_range(("gemm_core " + backend + " " + problem_text(problem)).c_str());
    pop_ = table.pop_range;
  }
  ~ProfilerRange() {
    if (pop_) pop_();
  }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;

 private:
  void (*pop_)() = nullptr;
};

// Removes the first skip if it is this back end's. A back end that appears twice in the order is
// reported only for its second turn.
void forget_skip(Choice& choice, const char* backend) {
  if (!choice.skipped.empty() && choice.skipped.front().backend == backend) {
    choice.skipped.erase(choice.skipped.begin());
  }
}

// Stores `value` in the slot unless another thread was first, and returns the stored value. This
// way no lock is held while a back end plans.
template <typename T>
const T* keep_first(std::atomic<const T*>& slot, T value) {
  auto fresh = std::make_unique<const T>(std::move(value));
  const T* earlier = nullptr;
  return slot.compare_exchange_strong(earlier, fresh.get()) ? fresh.release() : earlier;
}

bool is_amd_target(const std::string& arch) {
  const Strings parts = split(arch, ':');
  const auto is_feature = [](const std::string& part) {
    return contains({"xnack+", "xnack-", "sramecc+", "sramecc-"}, part);
  };
  return starts_with(arch, "gfx") && parts[0].size() >= 6 &&
         parts[0].find_first_not_of("0123456789abcdefginrx-") == std::string::npos &&
         std::all_of(parts.begin() + 1, parts.end(), is_feature);
}

}  // namespace

TunedChoice choose_tuned(const Problem& problem, const std::vector<const TuningEntry*>& entries,
                         void* stream) {
  TunedChoice none;
  Strings notes;
  for (const TuningEntry* entry : entries) {
    try {
      return plan_entry(problem, *entry, stream);
    } catch (const Error& error) {
      notes.push_back("the entry in " + entry->file + " is ignored: " + error.what());
      log_skip(problem, entry->backend, notes.back());
      none.is_permanent &= error.status() == GEMM_CORE_UNSUPPORTED;
    }
  }
  none.note = join(notes, "; ");
  return none;
}

void Choice::report(gemm_core_choice_visitor visit, void* context) const {
  for (const Skip& skip : skipped) {
    const gemm_core_choice choice{sizeof choice, skip.backend, skip.reason.c_str(), nullptr,
                                  nullptr};
    visit(context, &choice);
  }
  const gemm_core_choice choice{sizeof choice, backend, nullptr, or_null(tuned), or_null(note)};
  if (backend) visit(context, &choice);
}

std::string Choice::reasons() const {
  Strings parts;
  for (const Skip& skip : skipped) parts.push_back(skip.backend + (": " + skip.reason));
  return join(parts, "; ");
}

Plan::Plan(const Arguments& arguments, std::string_view signature)
    : signature_(signature), request_(arguments) {
  const Platform& platform = platform_of(request_.problem.memory);
  const auto add = [&](const std::string& backend, const std::string& reason_against = "") {
    if (!request_.backend.empty() && backend != request_.backend) return;
    add_candidate(backend, allows(arguments.allowed, backend) ? reason_against : kExcluded);
  };
  const std::string demotion = why_lt_is_not_preferred(platform);
  if (demotion.empty() || !request_.backend.empty()) {
    for (const std::string& backend : platform.backends) add(backend);
  } else {
    add(platform.backends[0], demotion);
    for (const int index : {1, 0, 2}) add(platform.backends[index]);
  }
  for (const TuningEntry* entry : tunings().entries_for(request_.problem)) {
    const bool is_wanted = request_.backend.empty() || entry->backend == request_.backend;
    const bool is_excluded =
        contains(platform.backends, entry->backend) && !allows(arguments.allowed, entry->backend);
    if (is_wanted && !is_excluded) tuning_entries_.push_back(entry);
  }
}

Plan::Plan(const Arguments& arguments, std::string_view signature,
           const gemm_core_solution& solution)
    : signature_(signature), request_(arguments), is_for_one_solution_(true) {
  const std::string& backend = named_backend(request_, arguments);
  add_candidate(backend, "");
  candidates_[0].backend_plan =
      new BackendPlan(create_backend_plan(request_.problem, backend, &solution, arguments.stream));
}

Plan::~Plan() {
  if (is_unusable_after_fork(request_.problem.memory)) return;  // the libraries may not be called
  for (const Candidate& candidate : candidates_) delete candidate.backend_plan.load();
  delete tuned_.load();
}

void Plan::add_candidate(const std::string& backend, const std::string& reason_against) {
  Candidate& candidate = candidates_[candidate_count_++];
  candidate.backend = &backend;
  if (reason_against.empty()) return;
  auto* backend_plan = new BackendPlan;
  backend_plan->reason = reason_against;
  candidate.backend_plan = backend_plan;
  log_skip(request_.problem, backend, reason_against);
}

// Asks a candidate for its plan, and stores the plan or a permanent refusal. Returns null, and sets
// `reason`, after a failure that may be temporary.
const BackendPlan* Plan::plan_candidate(const Candidate& candidate, void* stream,
                                        std::string& reason) const {
  BackendPlan backend_plan;
  try {
    backend_plan = create_backend_plan(request_.problem, *candidate.backend, nullptr, stream);
  } catch (const Error& error) {
    reason = backend_plan.reason = error.what();
    log_skip(request_.problem, *candidate.backend, reason);
    if (error.status() != GEMM_CORE_UNSUPPORTED) return nullptr;
  }
  return keep_first(candidate.backend_plan, std::move(backend_plan));
}

// Returns what the tuning files give for this problem, or null if they have no entry. Also returns
// null, and sets `note`, after a failure that may be temporary.
const TunedChoice* Plan::tuned_choice(void* stream, std::string& note) const {
  if (tuning_entries_.empty()) return nullptr;
  if (const TunedChoice* known = tuned_.load()) return known;
  TunedChoice tuned = choose_tuned(request_.problem, tuning_entries_, stream);
  if (tuned.is_permanent) return keep_first(tuned_, std::move(tuned));
  note = tuned.note;
  return nullptr;
}

// Returns the Choice for a tuned back end, with the earlier back ends listed as skipped.
Choice Plan::reasons_for(const TunedChoice& tuned) const {
  Choice choice{tuned.backend->c_str(), {}, tuned.kernel, ""};
  for (size_t index = 0; candidates_[index].backend != tuned.backend; ++index) {
    const char* backend = candidates_[index].backend->c_str();
    forget_skip(choice, backend);
    choice.skipped.push_back({backend, "tuning chose " + *tuned.backend});
  }
  return choice;
}

// Calls `attempt` for the tuned plan and then for each candidate's, until it returns true. When it
// returns false, it sets the reason. Copying the reasons would slow every call, so they are
// collected only for `with_reasons`, or if no back end accepts.
template <typename Attempt>
Choice Plan::choose(void* stream, bool with_reasons, Attempt attempt) const {
  if (is_unusable_after_fork(request_.problem.memory)) throw_failure(kForkAdvice);
  Choice choice;
  if (const TunedChoice* tuned = tuned_choice(stream, choice.note)) {
    if (tuned->backend && attempt(*tuned->backend, tuned->backend_plan, choice.note)) {
      if (with_reasons) return reasons_for(*tuned);
      choice.backend = tuned->backend->c_str();
      return choice;
    }
    if (with_reasons && !tuned->backend) choice.note = tuned->note;
  }
  std::string temporary_reasons[std::extent_v<decltype(candidates_)>];
  size_t index = 0;
  for (; index < candidate_count_; ++index) {
    const Candidate& candidate = candidates_[index];
    const BackendPlan* backend_plan = candidate.backend_plan.load();
    if (!backend_plan) backend_plan = plan_candidate(candidate, stream, temporary_reasons[index]);
    if (backend_plan && backend_plan->table &&
        attempt(*candidate.backend, *backend_plan, temporary_reasons[index]))
      break;
  }
  if (index < candidate_count_) choice.backend = candidates_[index].backend->c_str();
  if (choice.backend && !with_reasons) return choice;
  for (size_t before = 0; before < index; ++before) {
    const Candidate& candidate = candidates_[before];
    const std::string& temporary = temporary_reasons[before];
    const BackendPlan* backend_plan = candidate.backend_plan.load();
    forget_skip(choice, candidate.backend->c_str());
    choice.skipped.push_back({candidate.backend->c_str(), temporary.empty() && backend_plan
                                                              ? backend_plan->reason
                                                              : temporary});
  }
  forget_skip(choice, choice.backend);
  if (choice.note.empty()) choice.note = tunings().first_warning();
  return choice;
}

void Plan::throw_no_backend(const Choice& choice) const {
  const bool suspect_fork = request_.problem.memory != GEMM_CORE_HOST && was_forked();
  throw_unsupported(
      "no back end can serve this call (" + choice.reasons() + ")" +
      (suspect_fork ? std::string(". This process was forked, and ") + kForkAdvice : ""));
}

Choice Plan::explain(void* stream) const {
  return choose(stream, true,
                [](const std::string&, const BackendPlan&, std::string&) { return true; });
}

void Plan::describe(gemm_core_plan_visitor visit, void* context) const {
  std::string kernel;
  const Choice choice = choose(nullptr, false, [&](auto&, const BackendPlan& backend_plan, auto&) {
    kernel = backend_plan.kernel_name();
    return true;
  });
  if (!choice.backend) throw_no_backend(choice);
  const std::string key = tuning_key(request_.problem);
  const TuningEnvironment environment =
      backend_environment(request_.problem, choice.backend, nullptr);
  const gemm_core_plan_info info{
      sizeof info,    key.c_str(),   environment.device.c_str(), environment.libraries.c_str(),
      choice.backend, kernel.c_str()};
  visit(context, &info);
}

void Plan::require_backend(void* stream) const {
  if (const Choice choice = explain(stream); !choice.backend) throw_no_backend(choice);
}

const char* Plan::run(const Arguments& arguments) const {
  const Call call = request_.bind(arguments, Purpose::kRun);
  const auto launch = [&](const std::string& backend, const BackendPlan& backend_plan,
                          std::string& reason) {
    const ProfilerRange range(*backend_plan.table, backend, request_.problem);
    Message message;
    message.text[0] = '\0';
    const gemm_core_status status =
        backend_plan.table->run(backend_plan.plan.get(), &call, &message);
    if (status == GEMM_CORE_OK) return true;
    if (status != GEMM_CORE_UNSUPPORTED) throw Error(status, backend + ": " + message.text);
    reason = message.text;
    log_skip(request_.problem, backend, reason);
    return false;
  };
  const bool logged = logs_calls();
  if (logged) log_entry(request_.problem, call);
  const Choice choice = choose(call.stream, logged || arguments.report, launch);
  if (!choice.backend) throw_no_backend(choice);
  if (logged) log_call(request_, call, choice.backend, choice.reasons());
  if (arguments.report) choice.report(arguments.report, arguments.report_context);
  return choice.backend;
}

std::shared_ptr<const Plan> plan_for(const Arguments& arguments, const Signature& signature) {
  PlanCache& cache = per_process<PlanCache>();
  if (auto cached = cache.find(signature.bytes())) return cached;
  const auto plan = std::make_shared<const Plan>(arguments, signature.bytes());
  return cache.insert(plan->signature(), plan);
}

const std::string& named_backend(const Request& request, const Arguments& arguments) {
  if (request.backend.empty())
    throw_invalid("backend is required: a solution belongs to one back end");
  if (!allows(arguments.allowed, request.backend)) throw_unsupported(kExcluded);
  const Strings& backends = platform_of(request.problem.memory).backends;
  return *std::find(backends.begin(), backends.end(), request.backend);
}

Choice choose_for_arch(const std::string& arch) {
  if (!is_amd_target(arch)) {
    throw_invalid(
        "arch must be an AMD target such as gfx942, gfx90a:xnack+ or gfx11-generic, not '" + arch +
        "'");
  }
  const Platform& platform = platform_of(GEMM_CORE_ROCM);
  const BackendSet allowed = allowed_backends();
  const int first = why_lt_is_not_preferred(platform).empty() ? 0 : 1;
  Choice choice;
  for (const int index : {first, 1 - first, 2}) {
    const std::string& backend = platform.backends[index];
    try {
      const Plugin plugin = load_plugin_if(allowed, platform, backend).for_arch(arch);
      if (!plugin.table) throw_unsupported(plugin.reason);
      call_plugin(plugin.table->check_arch, arch.c_str());
      choice.backend = backend.c_str();
      break;
    } catch (const Error& error) {
      choice.skipped.push_back({backend.c_str(), error.what()});
    }
  }
  return choice;
}

}  // namespace gemm_core
