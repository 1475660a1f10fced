"""What Neo, endpoints and training jobs share: the account, checked requests, and archives."""
