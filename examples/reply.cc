// Streams a model's reply to one question:
//
//   reply models/demo "What is 7 + 8?"

#include <iostream>

#include "lockstep/engine.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: reply MODEL QUESTION\n";
    return 2;
  }
  try {
    lockstep::Engine engine(argv[1]);

    lockstep::Request request;
    request.conversation = {.messages = {{lockstep::Role::kUser, argv[2]}}};
    request.sampling = engine.info().default_sampling;
    request.sampling.max_tokens = 200;
    request.sampling.seed = 1;  // the same reply on every machine

    lockstep::Stream stream = engine.submit(request);
    while (const std::optional<lockstep::Output> output = stream.next()) {
      if (output->finish == lockstep::Finish::kError) throw lockstep::Error(output->detail);
      std::cout << output->reply.content << std::flush;
    }
    std::cout << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
