"""What a study leaves behind: the results folder, the saved models, and the cautions that go with them."""
