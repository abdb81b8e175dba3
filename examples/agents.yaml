roles:
  researcher:
    role: Researcher
    goal: Find facts that hold up
    backstory: You check each claim before you pass it on.
    message_steering: true
    tasks:
      compare:
        description: Compare SQLite and PostgreSQL as the store for a job queue.
        expected_output: Five bullet points
  writer:
    role: Writer
    goal: Turn findings into advice
    tools: [write_file]
    message_steering: false
    tasks:
      advise:
        description: Write a recommendation to advice.md.
        expected_output: The recommendation, in one paragraph
