from django import forms


class OrderForm(forms.Form):
    email = forms.EmailField(max_length=254, initial="ada@example.com")
    total = forms.DecimalField(min_value=0, max_digits=8, decimal_places=2, initial="19.90")
