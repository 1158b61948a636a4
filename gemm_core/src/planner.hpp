// Chooses the back end for a call, falls back, and remembers what each back end answered.
#pragma once

#include <atomic>

#include "request.hpp"

namespace gemm_core {

// The back end that accepted, and why each one before it did not.
struct Choice {
  struct Skip {
    const char* backend;
    std::string reason;
  };

  void report(gemm_core_choice_visitor visit, void* context) const;
  std::string reasons() const;

  const char* backend = nullptr;  // null if none accepted
  std::vector<Skip> skipped;
};

class Plan {
 public:
  Plan(const Arguments& arguments, std::string_view signature);
  ~Plan();

  const Request& request() const { return request_; }
  const std::string& signature() const { return signature_; }

  Choice explain(void* stream) const;

  // These throw if no back end can serve the call. The arguments have this plan's signature.
  void require_backend(void* stream) const;
  const char* run(const Arguments& arguments) const;

 private:
  // A back end's plan for the problem, or its lasting reason against it.
  struct Answer {
    const PluginTable* table = nullptr;
    std::unique_ptr<void, void (*)(void*)> plan{nullptr, nullptr};
    std::string reason;
  };

  // A back end is asked only when all before it have stepped aside.
  struct Candidate {
    const std::string* backend = nullptr;
    mutable std::atomic<const Answer*> answer{nullptr};
  };

  void add_candidate(const std::string& backend, const std::string& reason_against);
  const Answer* ask_for_plan(const Candidate& candidate, void* stream, std::string& reason) const;
  template <typename Attempt>
  Choice choose(void* stream, bool with_reasons, Attempt attempt) const;
  [[noreturn]] void give_up(const Choice& choice) const;

  std::string signature_;
  Request request_;
  Candidate candidates_[4];  // the fused library stands twice if the plain one goes first
  size_t candidate_count_ = 0;
};

// From the cache, if it is there.
std::shared_ptr<const Plan> plan_for(const Arguments& arguments, const Signature& signature);

Choice choose_for_arch(const std::string& arch);

}  // namespace gemm_core
