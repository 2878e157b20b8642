job "hello" {
  type = "batch"

  task "greet" {
    driver = "shell"

    config {
      script = "echo Hello from ${attr.driver.shell.path}"
    }
  }
}
