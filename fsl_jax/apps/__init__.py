"""What the commands do, each as a public function that a notebook can call."""
