"""What is learnt and how: loss terms, teachers, views and optimisers, joined in a `Method`."""
